# DeepSeek V4 Flash on local vLLM, four GPUs of 80 GB.
engine: vllm
path: deepseek-ai/DeepSeek-V4-Flash-0731
tensor_parallel: 4
weights_gb: 200
needs:
  compute_capability: "9.0"
  # DeepGEMM compiles its kernels at the first start.
  nvcc: "12.9"
  ordinary_kernels: true
chat_template_kwargs:
  thinking: false
engine_args:
  trust_remote_code: true
  tokenizer_mode: deepseek_v4
  kv_cache_dtype: fp8
  block_size: 256
  enable_expert_parallel: true
  max_model_len: 16384
  # The weights leave little memory.
  max_num_seqs: 64
  max_num_batched_tokens: 8192
