# DeepSeek V4 Flash on local vLLM, four GPUs of 80 GB.
engine: vllm
path: deepseek-ai/DeepSeek-V4-Flash-0731
tensor_parallel: 4
weights_gb: 200
chat_template_kwargs:
  thinking: false
engine_args:
  trust_remote_code: true
  tokenizer_mode: deepseek_v4
  kv_cache_dtype: fp8
  block_size: 256
  enable_expert_parallel: true
  max_model_len: 16384
  max_num_seqs: 64
