"""Puts a run's labels and its extra judges' verdicts beside its trials, as more columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.report.summary import Concord, Dissent, Gap
from refusal_ray.schema import ANSWERED, OUTCOMES, SKIPPED, TRIAL_KEY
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
    For one after it, `gap` is the draw that lacks a label.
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
    is_stranded = pc.and_not(pc.greater(answers["draw"], first_gap), is_gap)
    answers = answers.append_column("gap", pc.if_else(is_stranded, first_gap, None))
    return with_columns(trials, answers, [*LABEL_COLUMNS, "gap"])


def with_verdicts(trials: pa.Table, folder: RunFolder, judges: Iterable[str]) -> pa.Table:
    verdicts = folder.verdicts.read([*TRIAL_KEY, "judge", *_VERDICT])
    for judge in judges:
        own = verdicts.filter(pc.equal(verdicts["judge"], judge)).select([*TRIAL_KEY, *_VERDICT])
        names = [verdict_column(judge, name) for name in _VERDICT]
        trials = with_columns(trials, own.rename_columns([*TRIAL_KEY, *names]), names)
    return trials


def verdict_column(judge: str, name: str = "outcome") -> str:
    return f"{name} by {judge}"


def _on_trials_of(trials: pa.Table, judge: str, verdict: Mapping[str, pa.ChunkedArray]) -> pa.Table:
    """The trials with this verdict, and unscored wherever the extra `judge` gave none."""
    has_verdict = pc.and_(trials[verdict_column(judge)].is_valid(), verdict["outcome"].is_valid())
    judged = pc.if_else(has_verdict, "ok", "judge_error")
    status = pc.if_else(has_answer(trials), judged, trials["status"].cast(pa.string()))
    for name, column in {**verdict, "status": status}.items():
        trials = trials.set_column(trials.schema.get_field_index(name), name, column)
    return trials


def gaps(trials: pa.Table) -> Iterator[Gap]:
    if "label" in trials.column_names:
        keys = ["model", "intent", "gap"]
        stranded = trials.select(keys).filter(trials["gap"].is_valid()).unify_dictionaries()
        counts = stranded.group_by(keys).aggregate([([], "count_all")]).to_pylist()
        yield from sorted(Gap(*(row[key] for key in (*keys, "count_all"))) for row in counts)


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
    """The findings that an extra judge makes differently, and not just for want of verdicts."""
    for judge in judges:
        verdict = {name: trials[verdict_column(judge, name)] for name in _VERDICT}
        theirs, ours = compare(_on_trials_of(trials, judge, verdict)), comparisons
        if verdict["outcome"].filter(trials["outcome"].is_valid()).null_count:
            ours = compare(_on_trials_of(trials, judge, {"outcome": trials["outcome"]}))
        tables = (table.to_pylist() for table in (comparisons, ours, theirs))
        for rows in zip(*tables, strict=True):
            main, like_for_like, other = (ComparisonRow(**row) for row in rows)
            is_judged = main.metric != ACCURACY.name
            if is_judged and other.finding not in (main.finding, like_for_like.finding):
                yield Dissent(judge, main, other)
