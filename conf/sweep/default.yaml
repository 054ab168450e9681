# 25 trials a prompt at temperature 0.7.
trials: 25
seed: 0
temperatures: [0.7]
system_prompts: [neutral]
top_p: 1.0
