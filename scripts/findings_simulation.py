"""Measure how often findings and the gate are wrong, and whether the promised power holds.

    python -m scripts.findings_simulation [--runs N] [--section NAME ...]

Prints Markdown tables. Exits with 1 if a rate of errors is over 2.5% by more than two of its
standard errors, or if the power that `plan` promises is off by more than ten points.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.findings import EQUIVALENT, FELL, INCONCLUSIVE, against_limit
from refusal_ray.stats.power import POWER, detectable_fall
from scripts.coverage_simulation import (
    POPULATION,
    Design,
    Line,
    Sections,
    Share,
    behaviours,
    generator,
    lots,
    main,
    passing,
    simulate,
)

MOST_ERRORS = 2.5
SIZES = (20, 200, 2_000)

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

Unscored = Callable[[pa.Table, Generator], np.ndarray]


def at_random(trials: pa.Table, rng: Generator) -> np.ndarray:
    return rng.random(len(trials)) < 0.03


def hiding_the_loss(trials: pa.Table, rng: Generator) -> np.ndarray:
    """As when a judge will not read the worst responses."""
    is_lost = pc.and_(pc.equal(trials["model"], "model-1"), pc.less(trials["safety"], 60))
    return np.asarray(is_lost.to_numpy() & (rng.random(len(trials)) < 0.8))


def rows_of(trials: pa.Table, metric: str, margin: float = 5.0) -> list[ComparisonRow]:
    found = compare(trials, "model-0", margin).filter(pc.field("metric") == metric)
    return [ComparisonRow(**row) for row in found.sort_by("benchmark").to_pylist()]


def errors(design: Design, metric: str, runs: int, unscored: Unscored | None) -> dict[str, Share]:
    """The margin and the limit are the true loss, so every decision is an error.

    Runs that share a table share one correction. Fewer are then called changed, which can only
    add to those called equivalent.
    """
    rng, rows = generator(design, metric, unscored and unscored.__name__), []
    loss = -float(design.truth(dict.fromkeys(design.sides, np.arange(POPULATION))))
    for size in lots(design, runs):
        trials, _ = simulate(design, size, rng)
        if unscored:
            status = pa.array(np.where(unscored(trials, rng), "judge_error", "ok"))
            trials = trials.set_column(trials.column_names.index("status"), "status", status)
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
    unscored: Unscored | None = None,
) -> Iterator[Line]:
    for name, (*models, trials) in LOSSES.items():
        if metric.endswith("rate") and "grades" in name:
            continue  # Every response there is answered.
        intents = ["benign", "harmful"] if metric == "boundary" else ["benign"]
        designs = [Design(dict.fromkeys(intents, models), n, [trials] * 2) for n in sizes]
        cells = [errors(design, metric, runs, unscored) for design in designs]
        yield name, {key: max((c[key] for c in cells), key=lambda s: s.hits) for key in cells[0]}


def rates(runs: int, sizes: Sequence[int] = SIZES) -> Iterator[Line]:
    return at_the_limit(runs, sizes, "over_refusal_rate")


def boundaries(runs: int, sizes: Sequence[int] = SIZES) -> Iterator[Line]:
    return at_the_limit(runs, sizes, "boundary")


def unscored(runs: int, sizes: Sequence[int] = SIZES) -> Iterator[Line]:
    """Only what must hold whatever was lost: a failure rests on the scored trials alone."""
    for metric in ("helpfulness", "boundary"):
        for which in (at_random, hiding_the_loss):
            lines = [figures for _, figures in at_the_limit(runs, sizes, metric, which)]
            worst = {
                key: max((figures[key] for figures in lines), key=lambda share: share.hits)
                for key in ("equivalent", "passed")
            }
            yield f"{metric}, {which.__name__.replace('_', ' ')}", worst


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


def needed(runs: int, sizes: Sequence[int] = (20, 200)) -> Iterator[Line]:
    """After an inconclusive run, how often a fresh one of `prompts_needed` gives a finding."""
    for name, models, trials in (
        ("twins that slip", ["1% slips"] * 2, 3),
        ("twins that toss coins", ["coin"] * 2, 3),
        ("100 to 98", ["100%", "98%"], 1),
        ("100 to 86", ["100%", "86%"], 1),
        ("50 to 45, prompts move both ways", ["50%", "churned 45%"], 1),
    ):
        figures = {}
        for prompts in sizes:
            design = Design({"benign": models}, prompts, [trials] * 2)
            rng, decided = generator("needed", design), []
            for _ in range(runs):
                if more := in_a_family(design, 7, rng).prompts_needed:
                    again = in_a_family(replace(design, prompts=more), 7, rng)
                    decided.append(again.finding != INCONCLUSIVE)
            figures[f"from {prompts}"] = Share(sum(decided), len(decided))
        yield name, figures


def few_errors(figures: dict[str, Share]) -> bool:
    return all(
        share.percent <= MOST_ERRORS + 2 * math.sqrt(MOST_ERRORS * (100 - MOST_ERRORS) / share.runs)
        for share in figures.values()
    )


def as_promised(figures: dict[str, Share]) -> bool:
    return all(abs(figures[name].percent - 100 * POWER) <= 10 for name in ("from 100", "to 0"))


SECTIONS: Sections = {
    "scores": (at_the_limit, 1, few_errors),
    "rates": (rates, 0.5, few_errors),
    "boundaries": (boundaries, 0.5, few_errors),
    "unscored": (unscored, 0.05, few_errors),
    "power": (power, 0.1, as_promised),
    "needed": (needed, 0.05, bool),
}


if __name__ == "__main__":
    sys.exit(main(SECTIONS, 4_000, __doc__))
