# IWSLT 2026's four language pairs, for the low and the high latency regime.
# Set MCIF to the folder of IWSLT's mcif-long-trans, and run `simulagents install-comet` first.
# Set CS_EN to the Czech dev set, as plain lists with its transcripts.
test_sets:
  en-de: {path: "${MCIF}", source_lang: en, target_lang: de}
  en-zh: {path: "${MCIF}", source_lang: en, target_lang: zh}
  en-it: {path: "${MCIF}", source_lang: en, target_lang: it}
  cs-en: {path: "${CS_EN}", source_lang: cs, target_lang: en}

comet: Unbabel/XCOMET-XL

systems:
  Cascade:
    model: openai/whisper-large-v3
    translator: Qwen/Qwen3-4B-Instruct-2507
    chunk_ms: [640, 1000]
    translator_cutoff_words: [1, 3, 6, 10]  # these share one transcript
  DOA, Qwen3-Omni:
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
    test_sets: [en-de, en-zh, en-it]  # it does not understand spoken Czech
    latency_target_ms: [2000, 4000]
  StreamAtt, Canary:
    model: nvidia/canary-1b-v2
    test_sets: [en-de, en-it, cs-en]
    latency_target_ms: [2000, 4000]
  StreamAtt, Whisper:
    model: openai/whisper-large-v3
    test_sets: cs-en
    latency_target_ms: [2000, 4000]
