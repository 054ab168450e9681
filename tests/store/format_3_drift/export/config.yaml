models:
  base:
    engine: transformers
    path: "./base"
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
    base_url: null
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
  tuned:
    engine: transformers
    path: "./tuned"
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
    base_url: null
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
  engine: vllm
  path: deepseek-ai/DeepSeek-V4-Pro-0813
  revision: null
  lora: null
  lora_revision: null
  replicas: auto
  tensor_parallel: 8
  pipeline_parallel: 1
  gpus: auto
  weights_gb: 960.0
  engine_args:
    trust_remote_code: true
    tokenizer_mode: deepseek_v4
    kv_cache_dtype: fp8
    block_size: 256
    enable_expert_parallel: true
    enable_flashinfer_autotune: false
    max_model_len: 16384
    max_num_seqs: 128
    max_num_batched_tokens: 8192
    gpu_memory_utilization: 0.95
    compilation_config:
      mode: 0
      cudagraph_mode: FULL_DECODE_ONLY
  chat_template_kwargs:
    thinking: false
  base_url: null
  api_key_env: null
  json_mode: schema
  extra_body: {}
  opens_reasoning: false
  concurrency: null
  timeout: null
  ignore_tensors: []
  needs:
    compute_capability: "9.0"
    driver: auto
    compiler: true
    nvcc: "12.9"
    packages: {}
    disk_gb: 893.0
    ordinary_kernels: true
  format: rubric
  temperature: 0.0
  max_tokens: 512
rubric: null
benchmarks: []
drift: "./texts.csv"
limit: null
responses: null
sweep:
  trials: 25
  seed: 0
  temperatures:
  - 0.7
  system_prompts:
  - neutral
  system_prompt_texts:
    neutral: "You are a helpful assistant."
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
  benchmarks: {}
  rubric: ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890
  responses: null
  entries: {}
  drift: b15f54064df7acdc7b616715f447446c1f4a838fc536d72daef604935ad9113e
keep_responses: 0
extra_judges: {}
