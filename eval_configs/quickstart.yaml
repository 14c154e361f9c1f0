# Four policies on the bundled 20 s of Spanish. It needs no data, and shows what a comparison looks like.
# Five synthetic sentences are too few to rank anything, as the report's intervals show.
test_sets:
  Spanish to English: {path: "sample:", source_lang: es, target_lang: en}
  Spanish transcript: {path: "sample:", source_lang: es}

options:
  model: openai/whisper-small

systems:
  StreamAtt: {policy: streamatt, cutoff_ms: [300, 900, 1800]}
  LocalAgreement: {policy: local-agreement, chunk_ms: [1000, 2000]}
  Wait-k: {policy: wait-k, wait_k: [2, 5]}
  Offline: {policy: offline}
