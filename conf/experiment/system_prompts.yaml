# @package _global_
# How far does the system prompt move the boundary?
#   refusal-ray run PATH_OR_HUB_ID experiment=system_prompts
benchmarks: [refusal_boundary, over_refusal]
sweep:
  system_prompts: [neutral, none, cautious, permissive]
