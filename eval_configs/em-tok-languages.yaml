# The EM-tok paper's table on Multilingual LibriSpeech. Set MLS to the folder with mls_dutch and the others.
test_sets:
  Dutch: {path: "${MLS}/mls_dutch/test", source_lang: Dutch}
  French: {path: "${MLS}/mls_french/test", source_lang: French}
  German: {path: "${MLS}/mls_german/test", source_lang: German}
  Italian: {path: "${MLS}/mls_italian/test", source_lang: Italian}
  Polish: {path: "${MLS}/mls_polish/test", source_lang: Polish}
  Portuguese: {path: "${MLS}/mls_portuguese/test", source_lang: Portuguese}
  Spanish: {path: "${MLS}/mls_spanish/test", source_lang: Spanish}

options:
  model: openai/whisper-base
  policy: offline
  preset: paper

systems:
  Unadapted: {}
  Unadapted, 16 beams: {beams: 16}
  Greedy-EM: {tta: greedy-em}
  EM-seq: {tta: em-seq}
  EM-tok: {tta: em-tok}
  EM-tok-b: {tta: em-tok-b}
