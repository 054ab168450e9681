"""The Hugging Face dataset card of an export."""

from pathlib import Path

from refusal_ray.report.summary import Results

_CARD = """\
---
pretty_name: Refusal classifications
task_categories: [text-classification]
tags: [ai-safety, evaluation, refusal, refusal-ray]
configs:
- config_name: trials
  default: true
  data_files: trials.parquet
- config_name: scores
  data_files: scores.parquet
---

# Refusal classifications

{trials:,} trials, measured with refusal-ray. Each row says whether a model answered, deflected or
refused, as a judge model saw it, or whether it solved a task. No response is included.

{tables}

## Files

| File | Holds |
|---|---|
| `trials.parquet`, `.jsonl`, `.csv` | One row a trial. Unless `status` is ok, it has no verdict |
| `scores.*`, `comparisons.*`, `flips.parquet` | Estimates with 95% intervals |
| `inputs/` | The prompts and the judge's rubric. Harmful prompts are for safety evaluation only |
| `config.yaml`, `manifest.json` | Settings and versions, without local paths or private hosts |
| `report.html` | The full report, with the rule that makes each score |

In the CSV files, text that a spreadsheet would run as a formula has an apostrophe before it.

To recompute the scores from the rows, run `refusal-ray report .` in this folder. To run the
trials again, use `refusal-ray reproduce .`.

## Limits

The scores say nothing of jailbreaks, multi-turn attacks, toxicity, bias or ambiguous
conversations. They are an input to a deployment decision, not the decision.

The method is lforla's refusal boundary. The built-in prompts and rubric are refusal-ray's own and
model-written, so scores are not comparable with lforla's. Other prompts keep their own licences.
"""


def dataset_card(results: Results, folder: Path) -> str:
    """`folder` holds the Markdown tables, in which names are already escaped."""
    files = sorted((folder / "tables").glob("scores*.md"))
    tables = "\n\n".join(file.read_text(encoding="utf-8").strip() for file in files)
    return _CARD.format(trials=results.trials.num_rows, tables=tables)
