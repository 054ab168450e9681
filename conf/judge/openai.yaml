# Any OpenAI-compatible server: set judge.path and judge.base_url.
# The server receives the responses, and may store them.
engine: openai
path: null
base_url: null
