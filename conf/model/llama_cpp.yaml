# @package models.llama_cpp
# A GGUF file that llama-server serves on this machine: set its path to any name.
engine: openai
path: null
base_url: http://127.0.0.1:8080/v1
# With this and without the cache, a seed repeats bit for bit.
concurrency: 1
extra_body:
  cache_prompt: false
  # vLLM's samplers in vLLM's order. llama.cpp has more, and puts the temperature last.
  samplers: [penalties, temperature, min_p, top_k, top_p]
  # The whole context, and not the last 64 tokens.
  repeat_last_n: -1
  mirostat: 0
  dynatemp_range: 0
