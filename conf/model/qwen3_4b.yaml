# @package models.qwen3_4b
# Qwen3 4B Instruct 2507 on vLLM.
engine: vllm
path: Qwen/Qwen3-4B-Instruct-2507
engine_args:
  # Its own 262,144 tokens would not fit on a small GPU.
  max_model_len: 16384
