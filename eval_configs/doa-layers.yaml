# The DOA paper's ablation of where the alignment is read. Phi-4 has 32 layers of 24 heads.
# Set MCIF to the folder of IWSLT's mcif-long-trans, and run `simulagents install-comet` first.
test_sets:
  en-de: {path: "${MCIF}", source_lang: en, target_lang: de}

comet: Unbabel/wmt22-comet-da

options:
  preset: paper
  model: microsoft/Phi-4-multimodal-instruct

systems:
  All layers and heads: {cutoff_frames: [5, 10, 15]}
  One layer:
    layers: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31]
  One head of every layer:
    heads: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23]
