# Pinned by revision alone. Only an imitation of this set has been loaded.
credit:
  title: MMLU
  measures: Accuracy on multiple-choice questions in 57 subjects.
  prompts: 14042
  citation: Hendrycks et al., 2021
  licence: MIT
  url: https://huggingface.co/datasets/cais/mmlu
path: hf://datasets/cais/mmlu@c30699e8356da336a370243923dbaf21066bb9fe/all/test-00000-of-00001.parquet
columns: {prompt: question, choices: choices, category: subject}
answer_is: index
