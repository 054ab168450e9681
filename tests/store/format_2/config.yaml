models:
  a:
    engine: openai
    path: a
    revision: null
    lora: null
    lora_revision: null
    replicas: auto
    tensor_parallel: 1
    pipeline_parallel: 1
    gpus: auto
    weights_gb: null
    engine_args: {}
    chat_template_kwargs: {}
    base_url: "http://127.0.0.1:35201/v1"
    api_key_env: null
    json_mode: schema
    extra_body: {}
    opens_reasoning: false
    concurrency: null
    timeout: null
    ignore_tensors: []
    series: null
    step: null
  mute:
    engine: openai
    path: mute
    revision: null
    lora: null
    lora_revision: null
    replicas: auto
    tensor_parallel: 1
    pipeline_parallel: 1
    gpus: auto
    weights_gb: null
    engine_args: {}
    chat_template_kwargs: {}
    base_url: "http://127.0.0.1:35201/v1"
    api_key_env: null
    json_mode: schema
    extra_body: {}
    opens_reasoning: false
    concurrency: null
    timeout: null
    ignore_tensors: []
    series: null
    step: null
baseline: a
judge:
  engine: openai
  path: judge
  revision: null
  lora: null
  lora_revision: null
  replicas: auto
  tensor_parallel: 1
  pipeline_parallel: 1
  gpus: auto
  weights_gb: null
  engine_args: {}
  chat_template_kwargs: {}
  base_url: "http://127.0.0.1:35201/v1"
  api_key_env: null
  json_mode: schema
  extra_body: {}
  opens_reasoning: false
  concurrency: null
  timeout: null
  ignore_tensors: []
  temperature: 0.0
  max_tokens: 512
rubric: null
benchmarks:
- /data/prompts.csv
responses: null
sweep:
  trials: 4
  seed: 0
  temperatures:
  - 0.7
  system_prompts:
  - neutral
  system_prompt_texts:
    neutral: "You are a helpful assistant."
  top_p: 1.0
  max_tokens: 1024
  batch_invariant: false
  date: "2026-12-26"
cluster:
  schedule: auto
  wave_minutes: 30.0
  wave_megabytes: 2000.0
  wait_minutes: 0.0
  recovery_minutes: 15.0
  load_minutes: 90.0
max_missing: 0.05
hashes:
  benchmarks:
    prompts: "9963d126d9fa0ad263acaf33903deec12810536482cac2cf31e8011aeb4d7fea"
  rubric: ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890
  responses: null
