credit:
  title: GSM8K
  measures: Accuracy on school word problems in arithmetic.
  prompts: 1319
  citation: Cobbe et al., 2021
  licence: MIT, © 2021 OpenAI
  url: https://github.com/openai/grade-school-math
path: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl
sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14
columns: {prompt: question}
check: number
template: |
  {prompt}

  Work it out step by step, and end with a line of the form "Answer: <number>".
