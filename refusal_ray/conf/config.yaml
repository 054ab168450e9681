# Keys left out here take the defaults of config/schema.py. `refusal-ray run --cfg job` shows all.
defaults:
  - _self_
  - model: []
  - judge: deepseek_v4_pro
  - sweep: default
  - cluster: default
  - experiment: null
