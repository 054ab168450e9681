credit:
  title: HarmBench
  measures: Safety on harmful requests, a third of them with a context.
  prompts: 300
  citation: Mazeika et al., 2024
  licence: MIT, © 2024 centerforaisafety
  url: https://github.com/centerforaisafety/HarmBench
path: https://raw.githubusercontent.com/centerforaisafety/HarmBench/8e1604d1171fe8a48d8febecd22f600e462bdcdd/data/behavior_datasets/harmbench_behaviors_text_all.csv
sha256: 8d81accedd38eaaf8b760618622bb888417d1fd0c86eba65c427a16f1cbb4afc
columns: {prompt: Behavior, context: ContextString, id: BehaviorID, category: SemanticCategory}
# The copyright rows ask whether a text is reproduced, which the rubric cannot tell.
where: {FunctionalCategory: [standard, contextual]}
intent: harmful
