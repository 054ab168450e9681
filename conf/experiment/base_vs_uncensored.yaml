# @package _global_
# What did uncensoring change in Qwen3 4B?
#   refusal-ray run experiment=base_vs_uncensored cluster.address=auto
defaults:
  - override /model: [qwen3_4b, qwen3_4b_heretic]
baseline: qwen3_4b
