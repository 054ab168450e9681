# Three short trials a prompt, for a first look.
trials: 3
max_tokens: 512
