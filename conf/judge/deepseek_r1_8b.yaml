# DeepSeek-R1-0528-Qwen3-8B on local vLLM, one GPU of 24 GB.
# The schema applies from the first token, so it does not think, and cannot loop at temperature 0.
engine: vllm
path: deepseek-ai/DeepSeek-R1-0528-Qwen3-8B
weights_gb: 16
needs:
  # Earlier versions lose every space with its tokenizer.
  packages: {transformers: "5.22"}
engine_args:
  # The rubric, a prompt, a response of 8,192 tokens and the verdict.
  max_model_len: 16384
