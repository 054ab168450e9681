# Any chat model on local vLLM: set judge.path.
engine: vllm
path: null
