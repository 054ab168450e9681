# Keys left out here take their defaults, which `refusal-ray run --cfg job` shows.
defaults:
  - _self_
  - model: []
  - judge: deepseek_v4_pro
  - sweep: default
  - cluster: default
  - experiment: null
  - suite: null
