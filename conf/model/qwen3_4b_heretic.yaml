# @package models.qwen3_4b_heretic
# The same model with refusals removed by Heretic.
engine: vllm
path: p-e-w/Qwen3-4B-Instruct-2507-heretic
engine_args:
  max_model_len: 16384
