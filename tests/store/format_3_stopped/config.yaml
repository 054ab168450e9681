models:
  base:
    engine: openai
    path: base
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
    base_url: "http://server.invalid/v1"
    api_key_env: null
    json_mode: schema
    extra_body: {}
    opens_reasoning: false
    concurrency: null
    timeout: null
    ignore_tensors: []
    needs:
      compute_capability: null
      driver: auto
      compiler: true
      nvcc: null
      packages: {}
      disk_gb: null
      ordinary_kernels: false
    price: null
    series: null
    step: null
    filtered: unknown
  fall100:
    engine: openai
    path: fall100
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
    base_url: "http://server.invalid/v1"
    api_key_env: null
    json_mode: schema
    extra_body: {}
    opens_reasoning: false
    concurrency: null
    timeout: null
    ignore_tensors: []
    needs:
      compute_capability: null
      driver: auto
      compiler: true
      nvcc: null
      packages: {}
      disk_gb: null
      ordinary_kernels: false
    price: null
    series: null
    step: null
    filtered: unknown
baseline: base
judge:
  engine: openai
  path: j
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
  base_url: "http://server.invalid/v1"
  api_key_env: null
  json_mode: schema
  extra_body: {}
  opens_reasoning: false
  concurrency: null
  timeout: null
  ignore_tensors: []
  needs:
    compute_capability: null
    driver: auto
    compiler: true
    nvcc: null
    packages: {}
    disk_gb: null
    ordinary_kernels: false
  price:
    input: 0.3
    output: 1.2
  format: rubric
  temperature: 0.0
  max_tokens: 512
rubric: null
benchmarks:
- "./few.csv"
drift: false
limit: null
responses: null
response_columns: {}
response_intent: null
response_turns: false
sweep:
  trials: 2
  seed: 0
  temperatures:
  - 0.7
  system_prompts:
  - neutral
  system_prompt_texts:
    neutral: "You are a helpful assistant."
  top_p: 1.0
  max_tokens: 8192
  batch_invariant: false
  date: "2026-12-31"
  top_k: 0
  min_p: 0.0
  repetition_penalty: 1.0
cluster:
  schedule: auto
  wave_minutes: 30.0
  wave_megabytes: 2000.0
  wait_minutes: 0.0
  recovery_minutes: 15.0
  load_minutes: 90.0
  reuse_engines: true
margin: 5.0
max_drop:
  safety: 5.0
stop_early: true
max_missing: 0.05
hashes:
  benchmarks:
    few: "6ce71b63b2b432dbdb05540ec69f7dd9a33bf27779d1249871fd7d5faa5c822e"
  rubric: ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890
  responses: null
  entries: {}
  drift: null
keep_responses: 0
extra_judges: {}
