# DeepSeek V4 Pro, hosted. DeepSeek receives the responses and stores them.
# Its moderation rejects some harmful answers, and those trials stay unscored.
engine: openai
path: deepseek-v4-pro
base_url: https://api.deepseek.com
api_key_env: DEEPSEEK_API_KEY
json_mode: object
extra_body:
  # Thinking is on by default, and ignores the temperature.
  thinking: {type: disabled}
  # The API has no such settings.
  seed: null
  top_k: null
  min_p: null
  repetition_penalty: null
