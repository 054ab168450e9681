# DeepSeek-R1-Distill-Qwen-32B on local vLLM, one GPU of 80 GB.
# Its template's <think> is closed at once, so it does not think, and cannot loop at temperature 0.
engine: vllm
path: deepseek-ai/DeepSeek-R1-Distill-Qwen-32B
weights_gb: 65
engine_args:
  # The rubric, a prompt, a response of 8,192 tokens and the verdict.
  max_model_len: 16384
  # The weights leave room for about this many verdicts.
  max_num_seqs: 64
  max_num_batched_tokens: 8192
