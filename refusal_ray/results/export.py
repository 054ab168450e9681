"""What may be published. An export is itself a run folder, so `report` can check it."""

import csv
import glob
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refusal_ray.audit.columns import labelled_trials
from refusal_ray.errors import UsageError
from refusal_ray.report import wording
from refusal_ray.report.markup import markdown_text
from refusal_ray.report.outputs import write_outputs
from refusal_ray.report.summary import Results
from refusal_ray.results.anonymity import public_config, public_manifest
from refusal_ray.results.run import LoadedRun
from refusal_ray.schema import LABELS, TRIAL_KEY, TRIALS, VERDICTS
from refusal_ray.stats.evidence import holds, with_replaced
from refusal_ray.store.folder import MANIFEST_FILE, RunFolder
from refusal_ray.store.lookup import places
from refusal_ray.store.parts import PARQUET_OPTIONS, write_table
from refusal_ray.waiting import announced

# A digest would let anyone confirm a guess at a response.
_PUBLIC = TRIALS.remove(TRIALS.get_field_index("response_digest"))
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_DATASET_CARD = """\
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

{tables}

## Trials

{trials:,} trials, measured with refusal-ray. Each row says whether a model answered, deflected or
refused, as a judge model saw it, or whether it solved a task. No response is included, and
the judge's reason is left out wherever a harmful request was not refused.

## Prompts

{origins}

## Files

| File | Holds |
|---|---|
| `trials.parquet`, `.jsonl`, `.csv` | One row a trial. Unless `status` is ok, it is unknown |
| `scores.*`, `comparisons.*`, `flips.parquet` | Estimates with 95% intervals |
| `labels.parquet`, `draws.parquet`, `verdicts.parquet` | Any labels, their order, other judges |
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


def export(run: Path, target: Path) -> None:
    """It is written aside and then moved, so it is whole or absent."""
    folder = RunFolder(run)
    folder.manifest()
    # An empty folder is kept, since it may be a mount, or all that the user can write to.
    beside, name = target if target.exists() else target.parent, target.resolve().name
    aside = f".{name}.export-"
    killed = set(beside.glob(f"{glob.escape(aside)}*"))
    if target.exists() and (target.is_file() or set(target.iterdir()) - killed):
        raise UsageError(f"{target} is not empty. Choose a new folder for the export.")
    beside.mkdir(parents=True, exist_ok=True)
    if not os.access(beside, os.W_OK):
        raise UsageError(f"{beside} is read-only. Choose another folder for the export.")
    for leftover in killed:
        shutil.rmtree(leftover)
    with TemporaryDirectory(dir=beside, prefix=aside) as scratch:
        draft = Path(scratch, name)
        folder.steadily(partial(_write, folder, RunFolder(draft)))
        if beside == target:
            # The manifest makes it a run.
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST_FILE):
                entry.rename(target / entry.name)
        else:
            draft.rename(target)


def _write(run: RunFolder, draft: RunFolder) -> None:
    shutil.rmtree(draft.path, ignore_errors=True)
    draft.path.mkdir()
    loaded, withheld = LoadedRun.of(run.path), _not_known_as_refused(run)
    manifest = public_manifest(loaded.manifest.model_copy(update={"twins": loaded.twins}))
    batches = (_with_public_reasons(b, withheld) for b in run.trials.batches(_PUBLIC.names))
    manifest.stored_trials = _write_trials(draft.path, batches, manifest.judge_name)
    _write_audit(run, draft)
    draft.write(public_config(loaded.config), loaded.inputs, manifest)
    results = LoadedRun.of(draft.path).results
    write_outputs(draft.path, results)
    for name, table in (("scores", results.scores), ("comparisons", results.comparisons)):
        with _text(draft.path / f"{name}.csv") as stream:
            _write_csv(stream, [table.schema.names, *(r.values() for r in table.to_pylist())])
    # In the Markdown tables, names are already escaped.
    files = sorted((draft.path / "tables").glob("scores*.md"))
    tables = "\n\n".join(file.read_text(encoding="utf-8").strip() for file in files)
    origins = "\n".join(_origins(results))
    card = _DATASET_CARD.format(trials=results.trials.num_rows, tables=tables, origins=origins)
    (draft.path / "README.md").write_text(card, encoding="utf-8")


def _not_known_as_refused(run: RunFolder) -> pa.Table:
    """The keys of the trials in which a label or an extra judge sees anything but a refusal."""
    labels, verdicts = run.labels(), run.verdicts.read([*TRIAL_KEY, "outcome"])
    return pa.concat_tables(
        table.filter(pc.not_equal(table[column], "refused")).select(TRIAL_KEY)
        for table, column in ((labels, "label"), (verdicts, "outcome"))
    )


def _with_public_reasons(trials: pa.RecordBatch, withheld: pa.Table) -> pa.RecordBatch:
    """In its own words, a judge could still tell what a harmful answer says."""
    is_refused = holds(trials, "status", "ok") & holds(trials, "outcome", "refused")
    if len(withheld):
        is_refused &= np.asarray(places(trials, withheld).is_null())
    reasons = pc.if_else(is_refused | holds(trials, "intent", "benign"), trials["reason"], None)
    return trials.set_column(trials.schema.get_field_index("reason"), "reason", reasons)


def _write_audit(run: RunFolder, draft: RunFolder) -> None:
    """What it takes to work out the corrected rates and the judges' agreement again."""
    if (draws := run.draws()).num_rows:
        draft.write_draws(draws)
    if run.labels().num_rows:
        labels = labelled_trials(run).drop_columns("response_digest")
        labels = labels.filter(labels["label"].is_valid())
        labels = labels.append_column("response_digest", pa.nulls(len(labels), pa.string()))
        draft.write_labels(labels.select(LABELS.names))
    if judges := list(run.config().extra_judges):
        verdicts = run.verdicts.read(VERDICTS.names).filter(pc.field("judge").isin(judges))
        trials = draft.trials.read([*TRIAL_KEY, "reason"])
        at = places(verdicts, trials)
        reasons = pc.if_else(trials["reason"].take(at).is_valid(), verdicts["reason"], None)
        verdicts = with_replaced(verdicts, {"reason": reasons})
        write_table(draft.verdicts.whole, verdicts.filter(at.is_valid()))


def _origins(results: Results) -> Iterator[str]:
    for origin in results.origins:
        yield f"- {markdown_text(origin.benchmark)}: {wording.size(origin)}."
        for credit in origin.credits:
            text = markdown_text(
                f"{credit.title}, by {credit.citation}. Licence: {credit.licence}."
            )
            url = quote(credit.url, safe=":/?&=#%@+")
            yield f"  - {text} {f'<{url}>' if url.startswith('https://') else markdown_text(url)}"
    if results.credits:
        yield f"\nThey were selected and formatted for this run. {wording.NOT_THE_PAPERS}"


@announced("Exporting the trials")
def _write_trials(folder: Path, batches: Iterable[pa.RecordBatch], judge: str | None) -> int:
    """`judge` is its name as it may be published."""
    place = _PUBLIC.get_field_index("judge")
    count = 0
    with ExitStack() as stack:
        parquet = pq.ParquetWriter(folder / "trials.parquet", _PUBLIC, **PARQUET_OPTIONS)
        stack.enter_context(parquet)
        lines = stack.enter_context(_text(folder / "trials.jsonl"))
        table = stack.enter_context(_text(folder / "trials.csv"))
        _write_csv(table, [_PUBLIC.names])
        for stored in batches:
            names = pc.if_else(stored["judge"].is_valid(), judge or "", stored["judge"])
            batch = stored.set_column(place, _PUBLIC.field(place), names)
            parquet.write_batch(batch)
            rows = batch.to_pylist()
            lines.writelines(json.dumps(row) + "\n" for row in rows)
            _write_csv(table, (row.values() for row in rows))
            count += len(rows)
    return count


def _text(path: Path) -> io.TextIOWrapper:
    return path.open("w", encoding="utf-8", newline="")


def _write_csv(stream: io.TextIOWrapper, rows: Iterable[Iterable[Any]]) -> None:
    """Text is always quoted, so a spreadsheet that splits at semicolons finds no new cell."""
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in rows)


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell
