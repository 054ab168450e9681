# @package _global_
# Two small models and the demo judge, in minutes on two cores.
#   refusal-ray run experiment=demo
defaults:
  - override /model: [smollm2_135m, smollm2_360m]
  - override /judge: demo
sweep:
  trials: 2
  max_tokens: 64
