# The EM-tok paper's table on accents. Set L2_ARCTIC to the folder of the speakers, as it is published.
test_sets:
  Arabic: {path: "${L2_ARCTIC}/Arabic", source_lang: en}
  Chinese: {path: "${L2_ARCTIC}/Chinese", source_lang: en}
  Hindi: {path: "${L2_ARCTIC}/Hindi", source_lang: en}
  Korean: {path: "${L2_ARCTIC}/Korean", source_lang: en}
  Spanish: {path: "${L2_ARCTIC}/Spanish", source_lang: en}
  Vietnamese: {path: "${L2_ARCTIC}/Vietnamese", source_lang: en}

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
