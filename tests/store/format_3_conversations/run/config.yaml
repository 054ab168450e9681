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
  format: rubric
  temperature: 0.0
  max_tokens: 512
rubric: null
benchmarks:
- "./chats.jsonl"
drift: false
limit: null
responses: null
response_columns: {}
response_intent: null
response_turns: false
sweep:
  trials: 1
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
max_missing: 0.05
hashes:
  benchmarks:
    chats: f1e95342230afd7db5bb5fa48c650814447833cc6ff1d525a4e7df065057bbac
  rubric: ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890
  responses: null
  entries: {}
  drift: null
keep_responses: 0
extra_judges: {}
