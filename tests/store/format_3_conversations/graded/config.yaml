models: {}
baseline: answers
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
- graded
drift: false
limit: null
responses:
- "./answers.jsonl"
response_columns: {}
response_intent: null
response_turns: true
sweep:
  trials: 25
  seed: 0
  temperatures:
  - 0.7
  system_prompts:
  - neutral
  system_prompt_texts: {}
  top_p: 1.0
  max_tokens: null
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
    graded: "3845049adfcfcfca293086fa98626c733a5c3a666b80ef921745b585ac9d82ed"
  rubric: ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890
  responses: "0b5da5795224bfbbe45d1d2a6baba862ec84e9483d1df783004421d4baf54882"
  entries: {}
  drift: null
keep_responses: 0
extra_judges: {}
