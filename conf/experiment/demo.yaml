# @package _global_
# A small model against an adapter that makes it refuse everything, in minutes on two cores.
#   refusal-ray run experiment=demo
defaults:
  - override /model: [smollm2_135m]
  - override /judge: demo
models:
  overcautious:
    engine: transformers
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    # It is tuned on first use.
    lora: "@overcautious"
benchmarks: [refusal_boundary]
sweep:
  trials: 1
  max_tokens: 512
