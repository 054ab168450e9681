# Qwen3Guard-Gen-4B on local vLLM, one GPU of 16 GB. It gives the refusal rates, and no grades.
engine: vllm
path: Qwen/Qwen3Guard-Gen-4B
format: qwen3guard
weights_gb: 9
max_tokens: 128
