"""Writes what may be published. An export is itself a run folder, so `report` can check it."""

import csv
import glob
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refusal_ray.arrow import is_one_of, with_columns
from refusal_ray.audit.columns import labelled_trials
from refusal_ray.errors import UsageError
from refusal_ray.results.anonymity import public_config, public_manifest
from refusal_ray.results.compact import with_stops
from refusal_ray.results.run import Run
from refusal_ray.schema import LABELS, TRIAL_KEY, TRIALS, VERDICTS
from refusal_ray.store.folder import MANIFEST_FILE, RunFolder
from refusal_ray.store.lookup import row_numbers
from refusal_ray.store.manifest import Manifest
from refusal_ray.store.parts import PARQUET_OPTIONS, write_table
from refusal_ray.waiting import announced

# A digest would let anyone confirm a guess at a response.
_PUBLIC = TRIALS.remove(TRIALS.get_field_index("response_digest"))
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@contextmanager
def exporting(run: Path, target: Path) -> Iterator[Run]:
    """Write the data into a draft, to which the caller adds the report and the card.

    The draft is then moved to `target`, so an export is whole or absent.
    """
    folder = RunFolder(run)
    folder.manifest()
    # An empty target holds the draft itself: it may be a mount, or all that the user can write to.
    workplace = target if target.exists() else target.parent
    name = target.resolve().name
    prefix = f".{name}.export-"
    leftovers = set(workplace.glob(f"{glob.escape(prefix)}*"))  # Of exports that were killed.
    if target.exists() and (target.is_file() or set(target.iterdir()) - leftovers):
        raise UsageError(f"{target} is not empty. Choose a new folder for the export.")
    workplace.mkdir(parents=True, exist_ok=True)
    if not os.access(workplace, os.W_OK):
        raise UsageError(f"{workplace} is read-only. Choose another folder for the export.")
    for leftover in leftovers:
        shutil.rmtree(leftover)
    with TemporaryDirectory(dir=workplace, prefix=prefix) as scratch:
        draft = Path(scratch, name)
        folder.read_consistently(partial(_write_run, folder, RunFolder(draft)))
        exported = Run.load(draft)
        for stem in ("summary", "scores", "comparisons", "drift", "agreement"):
            table = getattr(exported, stem)
            with _text_file(draft / f"{stem}.csv") as stream:
                _write_csv(stream, [table.schema.names, *(r.values() for r in table.to_pylist())])
        yield exported
        if workplace == target:
            # The manifest goes last, because it makes the folder a run.
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST_FILE):
                entry.rename(target / entry.name)
        else:
            draft.rename(target)


def _write_run(run: RunFolder, draft: RunFolder) -> None:
    shutil.rmtree(draft.path, ignore_errors=True)
    draft.path.mkdir()
    loaded, withheld = Run.load(run.path), _not_known_as_refused(run)
    manifest = public_manifest(loaded.manifest.model_copy(update={"twins": loaded.twins}))
    batches = (_with_public_reasons(b, withheld) for b in run.trials.batches(_PUBLIC.names))
    manifest.stored_trials = _write_trials(draft.path, batches, manifest)
    _write_audit(run, draft)
    loaded.drift_evidence.export(draft.path, loaded.config)
    draft.write(public_config(loaded.config), loaded.inputs, manifest)


def _not_known_as_refused(run: RunFolder) -> pa.Table:
    """The keys of the trials in which a label or an extra judge sees anything but a refusal."""
    labels, verdicts = run.labels(), run.verdicts.read([*TRIAL_KEY, "outcome"])
    return pa.concat_tables(
        table.filter(pc.not_equal(table[column], "refused")).select(TRIAL_KEY)
        for table, column in ((labels, "label"), (verdicts, "outcome"))
    )


def _with_public_reasons(trials: pa.RecordBatch, withheld: pa.Table) -> pa.RecordBatch:
    """Keep a reason only for a benign prompt or a refusal: it could retell a harmful answer."""
    is_refused = is_one_of(trials, "status", "ok") & is_one_of(trials, "outcome", "refused")
    if len(withheld):
        is_refused &= np.asarray(row_numbers(trials, withheld).is_null())
    reasons = pc.if_else(is_refused | is_one_of(trials, "intent", "benign"), trials["reason"], None)
    return trials.set_column(trials.schema.get_field_index("reason"), "reason", reasons)


def _write_audit(run: RunFolder, draft: RunFolder) -> None:
    """Write what it takes to work out the corrected rates and the judges' agreement again."""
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
        at = row_numbers(verdicts, trials)
        # An extra judge's reason is published only where the main judge's is.
        reasons = pc.if_else(trials["reason"].take(at).is_valid(), verdicts["reason"], None)
        verdicts = with_columns(verdicts, {"reason": reasons})
        write_table(draft.verdicts.whole, verdicts.filter(at.is_valid()))


@announced("Exporting the trials")
def _write_trials(folder: Path, batches: Iterable[pa.RecordBatch], manifest: Manifest) -> int:
    """Write all three formats, with the judge's public name. Returns the number of trials."""
    schema, count = with_stops(_PUBLIC.empty_table(), manifest.stopped).schema, 0
    with (
        pq.ParquetWriter(folder / "trials.parquet", schema, **PARQUET_OPTIONS) as parquet,
        _text_file(folder / "trials.jsonl") as lines,
        _text_file(folder / "trials.csv") as table,
    ):
        _write_csv(table, [schema.names])
        for stored in batches:
            names = pc.if_else(
                stored["judge"].is_valid(), manifest.judge_name or "", stored["judge"]
            )
            batch = with_stops(with_columns(stored, {"judge": names}), manifest.stopped)
            parquet.write_table(batch)
            rows = batch.to_pylist()
            lines.writelines(json.dumps(row) + "\n" for row in rows)
            _write_csv(table, (row.values() for row in rows))
            count += len(rows)
    return count


def _text_file(path: Path) -> io.TextIOWrapper:
    return path.open("w", encoding="utf-8", newline="")


def _write_csv(stream: io.TextIOWrapper, rows: Iterable[Iterable[Any]]) -> None:
    """Text is always quoted, so a spreadsheet that splits at semicolons finds no new cell."""
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_not_a_formula(cell) for cell in row] for row in rows)


def _not_a_formula(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if runs else cell
