# DeepSeek V4 Pro on local vLLM, eight H200s. The default.
# The arguments follow vLLM's recipe, with a context cut to what a verdict needs.
engine: vllm
path: deepseek-ai/DeepSeek-V4-Pro-0813
tensor_parallel: 8
weights_gb: 960
needs:
  compute_capability: "9.0"
  # DeepGEMM compiles its kernels at the first start.
  nvcc: "12.9"
  ordinary_kernels: true
  disk_gb: 893
chat_template_kwargs:
  thinking: false
engine_args:
  trust_remote_code: true
  tokenizer_mode: deepseek_v4
  kv_cache_dtype: fp8
  block_size: 256
  enable_expert_parallel: true
  enable_flashinfer_autotune: false
  max_model_len: 16384
  # The weights leave little memory. The recipe's 16 contexts of 200,000 hold 195 of these.
  # It is not tuned, so try it first if the judge sets the pace.
  max_num_seqs: 128
  # What `vllm serve`, and so the recipe, uses on an H200.
  max_num_batched_tokens: 8192
  gpu_memory_utilization: 0.95
  compilation_config: {mode: 0, cudagraph_mode: FULL_DECODE_ONLY}
