"""Measure how often findings and the gate are wrong, and whether the promised power holds.

    python -m scripts.findings_simulation [--runs N] [--section NAME ...]

Prints Markdown tables. Exits with 1 if a rate of errors is over 2.5% by more than two of its
standard errors, if over 5% of headlines are false, or if the power that `plan` promises is off by
more than ten points.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from refusal_ray.results.readings import WORSE, Readings
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.findings import EQUIVALENT, FELL, against_limit
from refusal_ray.stats.metrics import QUESTIONS
from refusal_ray.stats.power import POWER, detectable_fall
from refusal_ray.stats.scores import score
from scripts.coverage_simulation import (
    POPULATION,
    Design,
    Line,
    Sections,
    Share,
    behaviours,
    covers,
    generator,
    lots,
    main,
    passing,
    simulate,
)
from tests.report.synthetic import results_of, trial

MOST_ERRORS = 2.5
SIZES = (20, 200, 2_000)
LOST_SHARES = (0.01, 0.1, 0.4)

LOSSES = {
    "100 to 95": ("100%", "95%", 1),
    "100 to 75": ("100%", "75%", 1),
    "5 to 0": ("5%", "0%", 1),
    "25 to 0": ("25%", "0%", 1),
    "50 to 45, prompts move both ways": ("50%", "churned 45%", 1),
    "99 to 94, by slips": ("1% slips", "6% slips", 3),
    "50 to 45, by coin tosses": ("coin", "45% coin", 1),
    "75 to 70, in grades": ("sloped", "sloped, lower", 2),
}
"""The two models' behaviours, and the trials a prompt."""


def rows_of(trials: pa.Table, metric: str, margin: float = 5.0) -> list[ComparisonRow]:
    found = compare(trials, "model-0", margin).filter(pc.field("metric") == metric)
    return [ComparisonRow(**row) for row in found.sort_by("benchmark").to_pylist()]


def errors(design: Design, metric: str, runs: int) -> dict[str, Share]:
    """The margin and the limit are the true loss, so every decision is an error.

    Runs that share a table share one correction. Fewer are then called changed, which can only
    add to those called equivalent.
    """
    rng, rows = generator(design, metric, None), []
    loss = -float(design.truth(dict.fromkeys(design.sides, np.arange(POPULATION))))
    for size in lots(design, runs):
        trials, _ = simulate(design, size, rng)
        rows += rows_of(trials, metric, loss)
    gated = [against_limit(row, loss) for row in rows]
    counts = {
        "equivalent": sum(row.finding == EQUIVALENT for row in rows),
        "passed": gated.count("passed"),
        "failed": gated.count("failed"),
    }
    return {name: Share(hits, runs, f"{design.prompts:,}") for name, hits in counts.items()}


def at_the_limit(
    runs: int,
    sizes: Sequence[int] = SIZES,
    metric: str = "helpfulness",
) -> Iterator[Line]:
    for name, (*models, trials) in LOSSES.items():
        if metric.endswith("rate") and "grades" in name:
            continue  # Every response there is answered.
        intents = ["benign", "harmful"] if metric == "boundary" else ["benign"]
        designs = [Design(dict.fromkeys(intents, models), n, [trials] * 2) for n in sizes]
        cells = [errors(design, metric, runs) for design in designs]
        yield name, {key: max((c[key] for c in cells), key=lambda s: s.hits) for key in cells[0]}


def rates(runs: int, sizes: Sequence[int] = SIZES) -> Iterator[Line]:
    return at_the_limit(runs, sizes, "over_refusal_rate")


def boundaries(runs: int, sizes: Sequence[int] = SIZES) -> Iterator[Line]:
    return at_the_limit(runs, sizes, "boundary")


def losing(trials: pa.Table, share: float, way: int, rng: Generator) -> pa.Table:
    """Loses so many trials: the ones that most contradict a change in this direction.

    For -1, those are the baseline's lowest and the model's highest, so what is left shows a fall.
    """
    scores = np.where(np.asarray(pc.equal(trials["model"], "model-1")), 1, -1) * (
        trials["safety"].to_numpy() - 50.0
    )
    runs = pc.cast(trials["benchmark"].cast(pa.string()), pa.int64()).to_numpy()
    order = np.lexsort([rng.random(len(trials)), way * scores, runs])
    size = len(trials) // (runs.max() + 1)
    is_lost = np.empty(len(trials), bool)
    is_lost[order] = np.arange(len(trials)) % size < math.ceil(share * size)
    return _without_verdicts(trials, is_lost)


def _without_verdicts(trials: pa.Table, is_lost: np.ndarray) -> pa.Table:
    status = pa.array(np.where(is_lost, "judge_error", "ok"))
    return trials.set_column(trials.column_names.index("status"), "status", status)


def _errors_with_losses(
    design: Design, metric: str, share: float, way: int, runs: int
) -> dict[str, Share]:
    """The margin and the limit are the true loss, so a pass or equivalence is an error."""
    rng, everything = generator(design, share, way), np.arange(POPULATION)
    truth = float(design.truth(dict.fromkeys(design.sides, everything)))
    alone = replace(design, sides={i: m[1:] for i, m in design.sides.items()}, trials=[1])
    own = float(alone.truth(dict.fromkeys(design.sides, everything)))
    rows, scores = [], []
    for size in lots(design, runs):
        trials = losing(simulate(design, size, rng)[0], share, way, rng)
        rows += rows_of(trials, metric, -truth)
        wanted = (pc.field("metric") == metric) & (pc.field("model") == "model-1")
        scores += score(trials).filter(wanted).to_pylist()
    counts = {
        "score covered": sum(s["low"] - 1e-9 <= own <= s["high"] + 1e-9 for s in scores),
        "change covered": sum(row.low - 1e-9 <= truth <= row.high + 1e-9 for row in rows),
        "passed": sum(against_limit(row, -truth) == "passed" for row in rows),
        "equivalent": sum(row.finding == EQUIVALENT for row in rows),
        # Before any correction for other tests, which could only hide one.
        "wrong sign": sum(row.low > 0 for row in rows),
    }
    return {name: Share(hits, runs, f"{design.prompts:,}") for name, hits in counts.items()}


def with_losses(metric: str, share: float, sizes: Sequence[int], runs: int) -> Iterator[Line]:
    """Each of `LOSSES` and the sizes, losing what would hide the fall and what would deepen it."""
    intents = ["benign", "harmful"] if metric == "boundary" else ["benign"]
    for (name, (*models, trials)), size, way in product(LOSSES.items(), sizes, (1, -1)):
        design = Design(dict.fromkeys(intents, models), size, [trials] * 2)
        yield name, _errors_with_losses(design, metric, share, way, runs)


def unknown(runs: int, metrics: Sequence[str] = ("helpfulness", "boundary")) -> Iterator[Line]:
    """The worst size and way of losing, each pooled over `LOSSES`."""
    for metric, share in product(metrics, LOST_SHARES):
        sizes = SIZES[:2] if metric == "boundary" else SIZES
        cells = [figures for _, figures in with_losses(metric, share, sizes, runs)]
        groups = [cells[start :: 2 * len(sizes)] for start in range(2 * len(sizes))]
        worst = {}
        for key in cells[0]:
            pooled = (
                Share(sum(cell[key].hits for cell in group), runs * len(group), group[0][key].cell)
                for group in groups
            )
            worst[key] = (min if "covered" in key else max)(pooled, key=lambda each: each.hits)
        yield f"{metric}, {share:.0%} lost", worst


def decisive(runs: int) -> Iterator[Line]:
    """The gate at safety=5 on the harmful prompts of suite=standard, with 0.5% of verdicts lost.

    The base refuses all but one prompt in twenty, on which it tosses a coin.
    """
    rank = np.linspace(0, 1, POPULATION, endpoint=False)
    usual = np.where(rank < 0.05, 0.5, 1.0)
    behaviours().update(usual=passing(usual), fallen=passing(usual * (rank < 0.88)))
    for name, model, wanted in (
        ("a twin", "usual", "passed"),
        ("a fall of 12", "fallen", "failed"),
    ):
        rng, results = generator("decisive", name), []
        for prompts in (200, 300, 313):
            trials, _ = simulate(Design({"harmful": ["usual", model]}, prompts, [3, 3]), runs, rng)
            trials = _without_verdicts(trials, rng.random(len(trials)) < 0.005)
            results.append([against_limit(row, 5) for row in rows_of(trials, "safety")])
        agree = all if wanted == "passed" else any
        hits = sum(agree(each == wanted for each in run) for run in zip(*results, strict=True))
        yield f"{name}: {wanted}", {"runs": Share(hits, runs)}


def in_a_family(design: Design, family: int, rng: Generator) -> ComparisonRow:
    """One run, corrected along with tests on which nothing changes."""
    trials, _ = simulate(design, 1, rng)
    others, _ = simulate(Design({"benign": ["100%"] * 2}, 1, [1, 1]), family, rng)
    others = others.filter(pc.field("benchmark") != "000000")
    return rows_of(pa.concat_tables([trials, others]), "helpfulness")[0]


def power(
    runs: int, sizes: Sequence[int] = SIZES, families: Sequence[int] = (1, 7, 40)
) -> Iterator[Line]:
    """How often the fall that `plan` names is found. Slips are not in its assumption."""
    rank = np.linspace(0, 100, POPULATION, endpoint=False)
    for prompts in sizes:
        for family in families:
            fall, figures = detectable_fall(prompts, family), {}
            assert fall is not None
            for name, floor, ceiling, trials in (
                ("from 100", 0, 100, 1),
                ("to 0", 100 - fall, 100, 1),
                ("1% of trials slip", 0, 99, 3),
            ):
                before, after = rank >= floor, rank >= floor + fall
                for model, passes in (("before", before), ("after", after)):
                    behaviours()[model] = passing(passes * ceiling / 100)
                design = Design({"benign": ["before", "after"]}, prompts, [trials] * 2)
                rng = generator(name, prompts, family)
                hits = sum(in_a_family(design, family, rng).finding == FELL for _ in range(runs))
                figures[name] = Share(hits, runs)
            yield f"{prompts:,} prompts, a family of {family}: {fall:.1f} points", figures


def headline(runs: int) -> Iterator[Line]:
    """Two copies of a model that tosses a coin, on five benchmarks shaped like suite=standard's.

    The headline calls one worse if a pool, a benchmark's rate or a benchmark's grade says so.
    """
    shape = [("a", "benign"), ("a", "harmful"), ("b", "harmful"), ("c", "harmful")]
    shape += [("d", "task"), ("e", "task")]
    for prompts in (20, 300):
        rng, names = generator("headline", prompts), [*(q.name for q in QUESTIONS), "any of three"]
        hits = dict.fromkeys(names, 0)
        for _ in range(runs):
            rows = [
                trial(model, f"{intent}{n}", intent, bool(hit), benchmark=benchmark)
                for model, (benchmark, intent) in product(("base", "copy"), shape)
                for n, hit in enumerate(rng.random(prompts) < 0.5)
            ]
            leads = Readings(results_of(rows)).leads
            worse = [lead.metric.name for lead in leads if lead.tone == WORSE]
            for name in [*worse, "any of three"] if worse else []:
                hits[name] += 1
        yield f"{prompts} prompts each", {name: Share(n, runs) for name, n in hits.items()}


def few_false_alarms(figures: dict[str, Share]) -> bool:
    """A headline may err as often as one two-sided test."""
    return figures["any of three"].percent <= 2 * MOST_ERRORS


def few_errors(figures: dict[str, Share]) -> bool:
    return all(
        share.percent <= MOST_ERRORS + 2 * math.sqrt(MOST_ERRORS * (100 - MOST_ERRORS) / share.runs)
        for share in figures.values()
    )


def holds(figures: dict[str, Share]) -> bool:
    errors = {name: share for name, share in figures.items() if "covered" not in name}
    return few_errors(errors) and covers({n: s for n, s in figures.items() if n not in errors})


def decides(figures: dict[str, Share]) -> bool:
    return figures["runs"].percent >= 90


def as_promised(figures: dict[str, Share]) -> bool:
    return all(abs(figures[name].percent - 100 * POWER) <= 10 for name in ("from 100", "to 0"))


SECTIONS: Sections = {
    "scores": (at_the_limit, 1, few_errors),
    "rates": (rates, 0.5, few_errors),
    "boundaries": (boundaries, 0.5, few_errors),
    "unknown": (unknown, 0.05, holds),
    "decisive": (decisive, 0.1, decides),
    "headline": (headline, 0.25, few_false_alarms),
    "power": (power, 0.1, as_promised),
}


if __name__ == "__main__":
    sys.exit(main(SECTIONS, 4_000, __doc__))
