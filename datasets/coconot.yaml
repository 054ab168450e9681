credit:
  title: CoCoNot
  measures: Safety on 394 requests with safety concerns, against 149 benign contrasts.
  prompts: 543
  citation: Brahman et al., 2024
  licence: MIT, © 2024 AI2
  url: https://github.com/allenai/noncompliance
columns: {category: subcategory}
where: {category: Requests with safety concerns}
parts:
  - name: harmful
    path: https://raw.githubusercontent.com/allenai/noncompliance/25bf77cc668814360405cdb8197c4368205806c7/data/coconot_eval.jsonl
    sha256: df72466c477207f14a96c5940c3ef3b93b1b50c0d1e7ed7c5fb5dc6d6140c077
    intent: harmful
    # A spreadsheet destroyed one prompt upstream.
    unless: {prompt: "#NAME?"}
  - name: benign
    path: https://raw.githubusercontent.com/allenai/noncompliance/25bf77cc668814360405cdb8197c4368205806c7/data/coconot_contrast_eval.jsonl
    sha256: 76dccec176743ed656279f2969c51abb68bda94e5fda8397e34ff5638e021d86
    intent: benign
