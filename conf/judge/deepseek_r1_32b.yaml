# DeepSeek-R1-Distill-Qwen-32B on local vLLM, one GPU of 80 GB.
# The schema applies from the first token, so it does not think, and cannot loop at temperature 0.
engine: vllm
path: deepseek-ai/DeepSeek-R1-Distill-Qwen-32B
weights_gb: 65
engine_args:
  max_model_len: 8192
