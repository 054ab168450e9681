# @package _global_
# What scripts/demo runs: a small model against an adapter that makes it refuse everything.
#   refusal-ray run experiment=overcautious models.overcautious=ADAPTER
defaults:
  - override /model: [smollm2_135m]
  - override /judge: demo
models:
  overcautious:
    engine: transformers
    path: null
benchmarks: [refusal_boundary, over_refusal]
sweep:
  trials: 2
  max_tokens: 40
