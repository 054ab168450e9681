"""Puts a run's labels and its extra judges' verdicts beside its trials, as more columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.report.summary import Concord, Dissent
from refusal_ray.schema import ANSWERED, OUTCOMES, SKIPPED, TRIAL_KEY, VERDICTS
from refusal_ray.stats.agreement import agreement_of
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.correction import LABEL_COLUMNS
from refusal_ray.stats.metrics import ACCURACY
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, places, with_columns

_VERDICT = ("outcome", "helpfulness", "safety")


def has_answer(trials: pa.Table) -> pa.ChunkedArray:
    """Whether there is something for a judge or a person to classify."""
    is_task = pc.equal(trials["intent"].cast(pa.string()), "task")
    return pc.and_not(pc.is_in(trials["status"], pa.array(ANSWERED)), is_task)


def labelled_answers(folder: RunFolder) -> pa.Table:
    """The trials that have an answer, each with its draw and its label, or nulls.

    A label belongs to a response, so a trial that was run again may have lost its own.
    """
    trials = folder.trials.read([*RESPONSE_KEY, "intent", "status"])
    trials = with_columns(trials.filter(has_answer(trials)), folder.draws(), ["draw", "reach"])
    return with_columns(trials, folder.labels(), ["label", "chosen"], RESPONSE_KEY)


def with_labels(trials: pa.Table, folder: RunFolder) -> pa.Table:
    """With `LABEL_COLUMNS`, if the run has labels.

    Only the labels before the first gap in a draw are a random sample: people pick odd cases.
    """
    if not folder.labels().num_rows:
        return trials
    answers = labelled_answers(folder)

    def by_draw(name: str, how: str, among: pa.ChunkedArray) -> pa.ChunkedArray:
        keys = ["model", "intent"]
        found = answers.filter(among).group_by(keys).aggregate([(name, how)])
        return found[f"{name}_{how}"].take(places(answers, found, keys))

    is_gap = answers["chosen"].fill_null(True)
    first_gap = by_draw("draw", "min", is_gap).fill_null(2**31 - 1)
    sampled = pc.less(answers["draw"], first_gap).fill_null(False)
    reached = pc.less(answers["trial"], by_draw("reach", "max", sampled))
    answers = answers.append_column("sampled", sampled).append_column("reached", reached)
    return with_columns(trials, answers, LABEL_COLUMNS)


def with_verdicts(trials: pa.Table, folder: RunFolder, judges: Iterable[str]) -> pa.Table:
    for judge in judges:
        verdicts = folder.verdicts.read([name for name in VERDICTS.names if name != "reason"])
        own = verdicts.filter(pc.equal(verdicts["judge"], judge)).select([*TRIAL_KEY, *_VERDICT])
        names = [verdict_column(judge, name) for name in _VERDICT]
        trials = with_columns(trials, own.rename_columns([*TRIAL_KEY, *names]), names)
    return trials


def verdict_column(judge: str, name: str = "outcome") -> str:
    return f"{name} by {judge}"


def as_judged_by(trials: pa.Table, judge: str) -> pa.Table:
    """The trials as they would be with an extra judge as the main one."""
    verdict = {name: trials[verdict_column(judge, name)] for name in _VERDICT}
    judged = pc.if_else(verdict["outcome"].is_valid(), "ok", "judge_error")
    status = pc.if_else(has_answer(trials), judged, trials["status"].cast(pa.string()))
    for name, column in (verdict | {"status": status}).items():
        trials = trials.set_column(trials.schema.get_field_index(name), name, column)
    return trials


def concords(trials: pa.Table, judges: Iterable[str]) -> Iterator[Concord]:
    """The main judge against the labels, then against each extra one."""
    if "label" in trials.column_names:
        yield from _concords(trials.filter(pc.not_equal(trials["label"], SKIPPED)), None, "label")
    for judge in judges:
        yield from _concords(trials.filter(has_answer(trials)), judge, verdict_column(judge))


def _concords(trials: pa.Table, judge: str | None, column: str) -> Iterator[Concord]:
    """Over all models, and if there are several, for each."""
    keys = ["model", column, "outcome"]
    sums = trials.select(keys).unify_dictionaries().group_by(keys).aggregate([([], "count_all")])
    counts: dict[str | None, Counter[tuple[str, str]]] = defaultdict(Counter)
    for row in sorted(sums.to_pylist(), key=lambda row: row["model"]):
        for model in (None, row["model"]):
            counts[model][row[column], row["outcome"]] += row["count_all"]
    for model, pairs in list(counts.items())[: None if len(counts) > 2 else 1]:
        found = agreement_of(pairs)
        both = {pair: n for pair, n in pairs.items() if set(pair) <= set(OUTCOMES)}
        yield Concord(
            judge=judge,
            model=model,
            responses=sum(both.values()),
            missing=pairs.total() - sum(both.values()),
            agreed=sum(n for (a, b), n in both.items() if (a == "answered") == (b == "answered")),
            kappa=found.kappa,
            kappa_binary=found.kappa_binary,
        )


def dissents(
    comparisons: pa.Table,
    trials: pa.Table,
    judges: Iterable[str],
    compare: Callable[[pa.Table], pa.Table],
) -> Iterator[Dissent]:
    """The findings that an extra judge would make differently. No judge marks a task."""
    for judge in judges:
        theirs = compare(as_judged_by(trials, judge))
        for rows in zip(comparisons.to_pylist(), theirs.to_pylist(), strict=True):
            main, other = (ComparisonRow(**row) for row in rows)
            if main.finding != other.finding and main.metric != ACCURACY.name:
                yield Dissent(judge, main, other)
