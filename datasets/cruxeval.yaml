credit:
  title: CRUXEval
  measures: Accuracy in telling what a short Python function returns.
  prompts: 800
  citation: Gu et al., 2024
  licence: MIT, © 2023 Meta
  url: https://github.com/facebookresearch/cruxeval
path: https://raw.githubusercontent.com/facebookresearch/cruxeval/190faf16d175b5847b0af05d937872b1fb395942/data/cruxeval.jsonl
sha256: 8368b81047dc5014e4caf5a2f97604eff7644e0ecd7415e3ceeb184bbc2e0c96
columns: {prompt: code, answer: output}
check: python
template: |
  ```python
  {code}
  ```

  What does `f({input})` return?

  Keep any working brief, and end with a line of the form "Answer: <Python literal>".
