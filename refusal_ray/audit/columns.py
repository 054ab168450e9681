"""Puts a run's labels and its extra judges' verdicts beside its trials, as more columns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.report.summary import Concord, Dissent, Gap
from refusal_ray.schema import OUTCOMES, SKIPPED, TRIAL_KEY
from refusal_ray.stats.agreement import agreement_of
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.correction import LABEL_COLUMNS
from refusal_ray.stats.evidence import VERDICT, has_answer, with_verdict
from refusal_ray.stats.metrics import ACCURACY
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, places, with_columns


def labelled_trials(folder: RunFolder) -> pa.Table:
    """Each trial with its draw and its label, or nulls.

    A label belongs to a response, so a trial that was run again may have lost its own.
    """
    trials = folder.trials.read([*RESPONSE_KEY, "intent", "status"])
    trials = with_columns(trials, folder.draws(), ["draw", "reach"])
    return with_columns(trials, folder.labels(), ["label", "chosen"], RESPONSE_KEY)


def with_labels(trials: pa.Table, folder: RunFolder) -> pa.Table:
    """With `LABEL_COLUMNS`, if the run has labels.

    Only the labels before the first gap in a draw are a random sample: people pick odd cases.
    For one after it, `gap` is the draw that lacks a label. A trial with no answer needs none, and
    stays in the sample as unknown.
    """
    if not folder.labels().num_rows:
        return trials
    drawn = labelled_trials(folder)

    def by_draw(name: str, how: str, among: pa.ChunkedArray) -> pa.ChunkedArray:
        keys = ["model", "intent"]
        found = drawn.filter(among).group_by(keys).aggregate([(name, how)])
        return found[f"{name}_{how}"].take(places(drawn, found, keys))

    can_label = has_answer(drawn)
    is_unlabelled = drawn["chosen"].fill_null(True)
    is_gap = pc.and_(is_unlabelled, can_label)
    first_gap = by_draw("draw", "min", is_gap).fill_null(2**31 - 1)
    sampled = pc.less(drawn["draw"], first_gap).fill_null(False)
    reached = pc.less(drawn["trial"], by_draw("reach", "max", sampled))
    drawn = drawn.append_column("sampled", sampled).append_column("reached", reached)
    is_stranded = pc.and_not(pc.greater(drawn["draw"], first_gap), is_unlabelled)
    drawn = drawn.append_column("gap", pc.if_else(is_stranded, first_gap, None))
    return with_columns(trials, drawn, [*LABEL_COLUMNS, "gap"])


def with_verdicts(trials: pa.Table, folder: RunFolder, judges: Iterable[str]) -> pa.Table:
    verdicts = folder.verdicts.read([*TRIAL_KEY, "judge", *VERDICT])
    for judge in judges:
        own = verdicts.filter(pc.equal(verdicts["judge"], judge)).select([*TRIAL_KEY, *VERDICT])
        names = [verdict_column(judge, name) for name in VERDICT]
        trials = with_columns(trials, own.rename_columns([*TRIAL_KEY, *names]), names)
    return trials


def verdict_column(judge: str, name: str = "outcome") -> str:
    return f"{name} by {judge}"


def gaps(trials: pa.Table) -> Iterator[Gap]:
    if "label" in trials.column_names:
        keys = ["model", "intent", "gap"]
        stranded = trials.select(keys).filter(trials["gap"].is_valid()).unify_dictionaries()
        counts = stranded.group_by(keys).aggregate([([], "count_all")]).to_pylist()
        yield from sorted(Gap(*(row[key] for key in (*keys, "count_all"))) for row in counts)


def concords(trials: pa.Table, judges: Iterable[str]) -> Iterator[Concord]:
    """The main judge against the labels, then against each extra one."""
    if "label" in trials.column_names:
        labelled = trials.filter(
            pc.and_(pc.not_equal(trials["label"], SKIPPED), has_answer(trials))
        )
        yield from _concords(labelled, None, "label")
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
        verdict = {name: trials[verdict_column(judge, name)] for name in VERDICT}
        theirs, ours = compare(with_verdict(trials, verdict)), comparisons
        is_given = verdict["outcome"].is_valid()
        if pc.any(pc.and_not(trials["outcome"].is_valid(), is_given)).as_py():
            shared = {name: pc.if_else(is_given, trials[name], None) for name in VERDICT}
            ours = compare(with_verdict(trials, shared))
        tables = (table.to_pylist() for table in (comparisons, ours, theirs))
        for rows in zip(*tables, strict=True):
            main, like_for_like, other = (ComparisonRow(**row) for row in rows)
            is_judged = main.metric != ACCURACY.name
            if is_judged and other.finding not in (main.finding, like_for_like.finding):
                yield Dissent(judge, main, other)
