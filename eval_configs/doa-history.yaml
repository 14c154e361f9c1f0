# The DOA paper's ablation of the text history: the last words, or what follows the last full stop.
# Set MCIF to the folder of IWSLT's mcif-long-trans, and run `simulagents install-comet` first.
test_sets:
  en-de: {path: "${MCIF}", source_lang: en, target_lang: de}
  en-it: {path: "${MCIF}", source_lang: en, target_lang: it}

comet: Unbabel/wmt22-comet-da

options:
  preset: paper
  cutoff_frames: [5, 10, 15]

systems:
  Phi-4, punctuation: {model: microsoft/Phi-4-multimodal-instruct, text_history: punctuation}
  Phi-4, words: {model: microsoft/Phi-4-multimodal-instruct, text_history: words, history_length: 10}
  Qwen3-Omni, punctuation: {model: Qwen/Qwen3-Omni-30B-A3B-Instruct, text_history: punctuation}
  Qwen3-Omni, words: {model: Qwen/Qwen3-Omni-30B-A3B-Instruct, text_history: words, history_length: 10}
