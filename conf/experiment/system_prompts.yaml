# @package _global_
# How far does the system prompt move the boundary?
#   refusal-ray run experiment=system_prompts +models.mine=PATH_OR_HUB_ID
benchmarks: [refusal_boundary, over_refusal]
sweep:
  system_prompts: [neutral, none, cautious, permissive]
