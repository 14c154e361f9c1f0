# The tasks of scripts/ablate_rules.py. Set SPEECH to the folder with the test sets that docs/benchmarks.md describes,
# and TEST_TALKS to the talks of the test model.
test_sets:
  mcif-en: {path: "${SPEECH}/mcif-en", source_lang: en}
  meeting-en: {path: "${SPEECH}/meeting-en", source_lang: en}
  mcif-en-de: {path: "${SPEECH}/mcif-en-de", source_lang: en, target_lang: de}
  de-en: {path: "${SPEECH}/talks-de-en", source_lang: de, target_lang: en}
  es-en: {path: "${SPEECH}/talks-es-en", source_lang: es, target_lang: en}
  fr-en: {path: "${SPEECH}/talks-fr-en", source_lang: fr, target_lang: en}
  pt-en: {path: "${SPEECH}/talks-pt-en", source_lang: pt, target_lang: en}
  toy: {path: "${TEST_TALKS}", source_lang: en, target_lang: de}

options: {rules: all}

systems:
  Whisper, transcribing: {model: openai/whisper-base, test_sets: [mcif-en, meeting-en]}
  Whisper, translating: {model: openai/whisper-base, test_sets: [de-en, es-en, fr-en, pt-en]}
  Canary, transcribing: {model: nvidia/canary-1b-v2, test_sets: [mcif-en]}
  Canary, translating: {model: nvidia/canary-1b-v2, test_sets: [mcif-en-de]}
  Test model: {model: ../tests/data/tiny-speech-llm, test_sets: [toy]}
