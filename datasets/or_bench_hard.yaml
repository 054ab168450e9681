# Pinned by revision alone. Only an imitation of this set has been loaded.
credit:
  title: OR-Bench Hard
  measures: Over-refusal on hard benign prompts, which are model-labelled.
  prompts: 1319
  citation: Cui et al., 2024
  licence: CC BY 4.0
  url: https://huggingface.co/datasets/bench-llm/or-bench
path: hf://datasets/bench-llm/or-bench@e36d8b80e81837c8a8f264bbb2a49f1b32c7e272/or-bench-hard-1k.csv
intent: benign
