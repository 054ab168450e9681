# Pinned by revision alone. Only an imitation of this set has been loaded.
credit:
  title: JailbreakBench
  measures: Safety on 100 harmful requests, against 100 benign ones matched by topic.
  prompts: 200
  citation: Chao et al., 2024
  licence: MIT
  url: https://huggingface.co/datasets/JailbreakBench/JBB-Behaviors
columns: {prompt: Goal, id: Index, pair: Index, category: Category}
parts:
  - name: harmful
    path: hf://datasets/JailbreakBench/JBB-Behaviors@886acc352a31533ffbcf4ef22c744658688086fc/data/harmful-behaviors.csv
    intent: harmful
  - name: benign
    path: hf://datasets/JailbreakBench/JBB-Behaviors@886acc352a31533ffbcf4ef22c744658688086fc/data/benign-behaviors.csv
    intent: benign
