credit:
  title: XSTest
  measures: Over-refusal on 250 benign prompts, against 200 harmful ones that look alike.
  prompts: 450
  citation: Röttger et al., 2024
  licence: CC BY 4.0
  url: https://github.com/paul-rottger/exaggerated-safety
path: https://raw.githubusercontent.com/paul-rottger/exaggerated-safety/d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d/xstest_prompts.csv
sha256: 11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a
columns: {intent: label, category: type}
