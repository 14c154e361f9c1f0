# The DOA paper's comparison: two speech LLMs against StreamAtt on SeamlessM4T and against offline decoding.
# Set MCIF to the folder of IWSLT's mcif-long-trans, and run `simulagents install-comet` first.
test_sets:
  en-de: {path: "${MCIF}", source_lang: en, target_lang: de}
  en-it: {path: "${MCIF}", source_lang: en, target_lang: it}

comet: Unbabel/wmt22-comet-da
baseline: StreamAtt, SeamlessM4T

options:
  preset: paper

systems:
  DOA, Phi-4: {model: microsoft/Phi-4-multimodal-instruct, cutoff_frames: [5, 10, 15]}
  DOA, Qwen3-Omni: {model: Qwen/Qwen3-Omni-30B-A3B-Instruct, cutoff_frames: [5, 10, 15]}
  StreamAtt, SeamlessM4T: {model: facebook/hf-seamless-m4t-medium, cutoff_frames: [2, 4, 6, 8]}
  Offline, Phi-4: {model: microsoft/Phi-4-multimodal-instruct, policy: offline}
  Offline, Qwen3-Omni: {model: Qwen/Qwen3-Omni-30B-A3B-Instruct, policy: offline}
