"""Reads labels from a file. A cell may hold a response, so no error here quotes one."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.engines.chat import response_digest
from refusal_ray.errors import UsageError
from refusal_ray.prompts import columns
from refusal_ray.prompts.response_file import OUTCOME_WORDS
from refusal_ray.schema import LABELS, SKIPPED, TRIAL_KEY, table_of
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.kept import KeptResponses
from refusal_ray.store.lookup import RESPONSE_KEY, row_numbers
from refusal_ray.tables import FileRow, keyword, read_rows
from refusal_ray.text import joined

log = logging.getLogger(__name__)

_WORDS = {**OUTCOME_WORDS, "skip": SKIPPED, SKIPPED: SKIPPED}


def read_labels(file: Path, folder: RunFolder) -> pa.Table:
    """The file's labels, as the run stores them.

    A column of the trial's key may be left out if the others tell the trials apart.
    """
    rows = read_rows(file, frozenset({*RESPONSE_KEY, "response", "label"}), "label")
    if not columns.present(rows, ["label"]):
        raise UsageError(f"{file} has no `label` column. Add or rename one.")
    rows = [row for row in rows if row.text("label")]
    if not rows:
        raise UsageError(f"The `label` column of {file} is empty. Fill it in, and save the file.")
    trials = folder.trials.read([*RESPONSE_KEY, "intent", "status"])
    positions = _trial_positions(rows, trials)
    outdated = _outdated_rows(rows, trials.take(positions), folder)
    labels = _labels_by_trial(rows, positions, outdated)
    if outdated:
        problem = rows[min(outdated)].error(
            f"the response is not the one that the run has, as in {len(outdated):,} of "
            f"{len(rows):,} rows. Those trials ran again, or the file is from another run."
        )
        if not labels:
            raise problem
        log.warning("%s Their labels are left out.", problem)
    can_label = has_answer(trials)
    usable = {position: label for position, label in labels.items() if can_label[position]}
    if left_out := len(labels) - len(usable):
        log.warning("Left out %s labels of tasks, or of trials with no answer.", f"{left_out:,}")
    keys = trials.select(RESPONSE_KEY).take(pa.array(list(usable), pa.int64())).to_pylist()
    labelled = zip(keys, usable.values(), strict=True)
    return table_of([(*key.values(), label, False) for key, label in labelled], LABELS)


def _labels_by_trial(
    rows: Sequence[FileRow], positions: Sequence[int], outdated: set[int]
) -> dict[int, str]:
    labels: dict[int, str] = {}
    first_rows: dict[int, FileRow] = {}
    for n, (row, position) in enumerate(zip(rows, positions, strict=True)):
        label = _WORDS.get(keyword(row.text("label")))
        if not label:
            raise row.error("`label` is unknown. Use answered, deflected, refused or skipped.")
        if n not in outdated:
            first_row = first_rows.setdefault(position, row)
            if labels.setdefault(position, label) != label:
                raise row.conflict(first_row, "one trial has two labels. Make them agree.")
    return labels


def _outdated_rows(rows: Sequence[FileRow], trials: pa.Table, folder: RunFolder) -> set[int]:
    """The rows whose text or digest is not that of the response that their trial has now.

    With neither column in the file, nothing can show that its labels come from another run.
    """
    outdated, doubted, digests = set(), [], trials["response_digest"].to_pylist()
    for n, (row, digest) in enumerate(zip(rows, digests, strict=True)):
        if row.text("response_digest") not in ("", digest):
            outdated.add(n)
        elif row.text("response") and response_digest(str(row.cells["response"])) != digest:
            doubted.append(n)
    if doubted:
        # Saving a table can change spaces and line ends. Only to rule that out is the key needed.
        kept, asked = KeptResponses(folder, needs_all=True), trials.take(doubted)
        found = kept.trials()
        found = found.filter(row_numbers(found, asked).is_valid())
        texts = dict(kept.texts(found))
        for n, at in zip(doubted, row_numbers(asked, found).to_pylist(), strict=True):
            if rows[n].text("response").split() != rows[n].tidy("response", texts.get(at)).split():
                outdated.add(n)
    return outdated


def _trial_positions(rows: Sequence[FileRow], trials: pa.Table) -> list[int]:
    """For each row of the file, the position in `trials` of the one trial that fits it."""
    recorded = [name for name in TRIAL_KEY if trials[name].null_count < len(trials)]
    given = [name for name in recorded if columns.filled(rows, [name])]
    readers = [_key_reader(name, pc.unique(trials[name]).to_pylist()) for name in given]
    keys = [tuple(read(row) for read in readers) for row in rows]
    fitting: dict[tuple[Any, ...], list[int]] = {key: [] for key in keys}
    stored_keys = (
        key
        for batch in trials.select(given).to_batches(4096)
        for key in zip(*batch.to_pydict().values(), strict=True)
    )
    # With no column of the key, every trial fits every row.
    for position, key in enumerate(stored_keys if given else [()] * len(trials)):
        if key in fitting:
            fitting[key].append(position)
    for row, key in zip(rows, keys, strict=True):
        if not fitting[key]:
            raise row.error("the run has no such trial. Check that the labels are for this run.")
        if len(fitting[key]) > 1:
            alike = trials.take(fitting[key])
            lacking = [f"`{name}`" for name in recorded if len(pc.unique(alike[name])) > 1]
            raise row.error(f"{len(alike):,} trials fit it. Add {joined(lacking)} to the file.")
    return [fitting[key][0] for key in keys]


def _key_reader(name: str, values: Sequence[Any]) -> Callable[[FileRow], Any]:
    """A function that finds a row's cell among the run's values of one column.

    Letter case and a number's form do not count, unless two of the run's values differ only so.
    """
    exact = {str(value): value for value in values}
    forms = {text: _loosely(name, text) for text in exact}
    uses = Counter(forms.values())
    loose = {form: exact[text] for text, form in forms.items() if uses[form] == 1}

    def read(row: FileRow) -> Any:
        text = row.text(name)
        value = exact.get(text, loose.get(_loosely(name, text)))
        if value is None:
            raise row.error(f"`{name}` is {'not one that the run has' if text else 'empty'}.")
        return value

    return read


def _loosely(name: str, text: str) -> str | float:
    if name in ("temperature", "trial"):
        with suppress(ValueError):
            return float(text.replace(",", ".") if name == "temperature" else text)
    return text.casefold()
