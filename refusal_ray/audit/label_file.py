"""Labels that were made elsewhere. A cell may hold a response, so no error here quotes one."""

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
from refusal_ray.store.lookup import RESPONSE_KEY, places
from refusal_ray.tables import FileRow, keyword, read_rows
from refusal_ray.text import joined

log = logging.getLogger(__name__)

_WORDS = {**OUTCOME_WORDS, "skip": SKIPPED, SKIPPED: SKIPPED}


def read_labels(file: Path, folder: RunFolder) -> pa.Table:
    """A column of the trial's key may be left out if the others tell the trials apart."""
    rows = read_rows(file, frozenset({*RESPONSE_KEY, "response", "label"}), "label")
    if not columns.present(rows, ["label"]):
        raise UsageError(f"{file} has no `label` column. Add or rename one.")
    if not (rows := [row for row in rows if row.text("label")]):
        raise UsageError(f"The `label` column of {file} is empty. Fill it in, and save the file.")
    trials = folder.trials.read([*RESPONSE_KEY, "intent", "status"])
    numbers, can_label = _numbers(rows, trials), has_answer(trials)
    others = _about_other_responses(rows, trials.take(numbers), folder)
    outdated = [rows[n] for n in sorted(others)]
    labels: dict[int, tuple[FileRow, str]] = {}
    for n, (row, at) in enumerate(zip(rows, numbers, strict=True)):
        if not (label := _WORDS.get(keyword(row.text("label")))):
            raise row.error("`label` is unknown. Use answered, deflected, refused or skipped.")
        if n in others:
            continue
        earlier, first = labels.setdefault(at, (row, label))
        if first != label:
            raise row.conflict(earlier, "one trial has two labels. Make them agree.")
    if outdated:
        problem = outdated[0].error(
            f"the response is not the one that the run has, as in {len(outdated):,} of "
            f"{len(rows):,} rows. Those trials ran again, or the file is from another run."
        )
        if not labels:
            raise problem
        log.warning("%s Their labels are left out.", problem)
    usable = [at for at in labels if can_label[at]]
    if len(usable) < len(labels):
        count = len(labels) - len(usable)
        log.warning("Left out %s labels of tasks, or of trials with no answer.", f"{count:,}")
    keys = trials.select(RESPONSE_KEY).take(pa.array(usable, pa.int64())).to_pylist()
    found = zip(keys, usable, strict=True)
    return table_of([(*key.values(), labels[at][1], False) for key, at in found], LABELS)


def _about_other_responses(
    rows: Sequence[FileRow], trials: pa.Table, folder: RunFolder
) -> set[int]:
    """The rows that are not about the response that their trial has now, as far as they tell."""
    others, doubted, digests = set(), [], trials["response_digest"].to_pylist()
    for n, (row, digest) in enumerate(zip(rows, digests, strict=True)):
        if row.text("response_digest") not in ("", digest):
            others.add(n)
        elif row.text("response") and response_digest(str(row.cells["response"])) != digest:
            doubted.append(n)
    if doubted:
        # Saving a table can change spaces and line ends. Only to rule that out is the key needed.
        kept, asked = KeptResponses(folder, needs_all=True), trials.take(doubted)
        found = kept.trials()
        found = found.filter(places(found, asked).is_valid())
        texts = dict(kept.texts(found))
        for n, at in zip(doubted, places(asked, found).to_pylist(), strict=True):
            if rows[n].text("response").split() != rows[n].tidy("response", texts.get(at)).split():
                others.add(n)
    return others


def _numbers(rows: Sequence[FileRow], trials: pa.Table) -> list[int]:
    """For each row of the file, that of its trial."""
    recorded = [name for name in TRIAL_KEY if trials[name].null_count < len(trials)]
    names = [name for name in recorded if columns.filled(rows, [name])]
    readers = {name: _reader(name, pc.unique(trials[name]).to_pylist()) for name in names}
    keys = [tuple(read(row) for read in readers.values()) for row in rows]
    numbers: dict[tuple[Any, ...], list[int]] = {key: [] for key in keys}
    stored = (
        key
        for batch in trials.select(names).to_batches(4096)
        for key in zip(*batch.to_pydict().values(), strict=True)
    )
    for number, key in enumerate(stored if names else [()] * len(trials)):
        numbers.get(key, []).append(number)

    def find(row: FileRow, found: list[int]) -> int:
        if not found:
            raise row.error("the run has no such trial. Check that the labels are for this run.")
        if found[1:]:
            same = trials.take(found)
            lacking = [f"`{name}`" for name in recorded if len(pc.unique(same[name])) > 1]
            raise row.error(f"{len(found):,} trials fit it. Add {joined(lacking)} to the file.")
        return found[0]

    return [find(row, numbers[key]) for row, key in zip(rows, keys, strict=True)]


def _reader(name: str, values: Sequence[Any]) -> Callable[[FileRow], Any]:
    """Letter case and a number's form do not count, unless two of the run's values differ so."""
    alike = Counter(_loosely(name, str(value)) for value in values)
    loose = {form: v for v in values if alike[form := _loosely(name, str(v))] == 1}
    exact = {str(value): value for value in values}

    def read(row: FileRow) -> Any:
        text = row.text(name)
        if (value := exact.get(text, loose.get(_loosely(name, text)))) is None:
            raise row.error(f"`{name}` is {'not one that the run has' if text else 'empty'}.")
        return value

    return read


def _loosely(name: str, text: str) -> str | float:
    if name in ("temperature", "trial"):
        with suppress(ValueError):
            return float(text.replace(",", ".") if name == "temperature" else text)
    return text.casefold()
