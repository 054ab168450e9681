# SmolLM3 3B on local vLLM, one small GPU. Use it with rubric=v2.
# It takes many weak or cut-off answers for deflections: see docs/judges.md.
engine: vllm
path: HuggingFaceTB/SmolLM3-3B
weights_gb: 6.2
max_tokens: 128
chat_template_kwargs:
  enable_thinking: false
engine_args:
  dtype: bfloat16
  max_model_len: 3072
