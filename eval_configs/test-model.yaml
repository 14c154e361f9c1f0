# DOA's text histories and layers on the test model. Set TEST_TALKS to a folder from scripts/make_test_talks.py.
test_sets:
  Test talks: {path: "${TEST_TALKS}", source_lang: en, target_lang: de}

options:
  model: ../tests/data/tiny-speech-llm

systems:
  DOA: {cutoff_frames: [0, 5, 10, 15]}
  DOA, 10 words of history: {text_history: words, cutoff_frames: [5, 10, 15]}
  DOA, no z-scores: {z_score: false, cutoff_frames: [5, 10, 15]}
  DOA, frozen: {freeze_ms: 500, cutoff_frames: [0, 5, 10, 15]}
  DOA, one layer: {layers: [0, 1, 2]}
  LocalAgreement: {policy: local-agreement}
  Offline: {policy: offline, chunk_ms: 100}
