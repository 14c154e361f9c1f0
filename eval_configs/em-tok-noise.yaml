# The EM-tok paper's table on noisy LibriSpeech. Set LIBRISPEECH_C to the folder with NOISE/snr=10.
test_sets:
  AA: {path: "${LIBRISPEECH_C}/AA/snr=10", source_lang: en}
  AC: {path: "${LIBRISPEECH_C}/AC/snr=10", source_lang: en}
  BA: {path: "${LIBRISPEECH_C}/BA/snr=10", source_lang: en}
  CM: {path: "${LIBRISPEECH_C}/CM/snr=10", source_lang: en}
  GS: {path: "${LIBRISPEECH_C}/GS/snr=10", source_lang: en}
  MU: {path: "${LIBRISPEECH_C}/MU/snr=10", source_lang: en}
  NB: {path: "${LIBRISPEECH_C}/NB/snr=10", source_lang: en}
  SD: {path: "${LIBRISPEECH_C}/SD/snr=10", source_lang: en}
  TP: {path: "${LIBRISPEECH_C}/TP/snr=10", source_lang: en}
  VC: {path: "${LIBRISPEECH_C}/VC/snr=10", source_lang: en}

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
