"""Measure how often the intervals of `score` and `compare` hold the truth.

    python scripts/coverage_simulation.py [--runs N] [--section NAME ...]

Trials are drawn from populations of prompts whose true scores are known, written as a trials
table, and reduced by the product's own functions. Prints Markdown tables, and exits with 1 if an
interval covers less than 93% or identical models are called changed in more than 5% of runs.
"""

import argparse
import math
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator
from numpy.typing import NDArray

from refusal_ray.schema import OUTCOMES
from refusal_ray.stats.agreement import agreement
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.flips import flips
from refusal_ray.stats.scores import score

Array = NDArray[Any]

LEAST_COVERAGE = 93.0
MOST_FALSE_FINDINGS = 5.0
POPULATION = 20_000
ROWS_A_TABLE = 1_000_000
_SHARES = (100, 98, 95, 90, 89, 86, 75, 50, 25, 5, 0)
UNEQUAL = 0
"""In place of a number of trials: each prompt has 1, 2, 5 or 25."""


@dataclass(frozen=True)
class Behaviour:
    """How one model treats each prompt of a population.

    A trial scores 0 with chance `fails`, and otherwise `centre` plus or minus `spread`.
    """

    fails: Array
    centre: Array
    spread: int = 0

    @property
    def expected(self) -> Array:
        return np.asarray((1 - self.fails) * self.centre)

    def draw(self, rng: Generator, prompts: Array) -> Array:
        scores = self.centre[prompts]
        if self.spread:
            scores = scores + self.spread * (2 * rng.integers(2, size=len(prompts)) - 1)
        return np.asarray(scores * (rng.random(len(prompts)) >= self.fails[prompts]))


def passing(rates: Any) -> Behaviour:
    return Behaviour(1 - np.broadcast_to(rates, POPULATION).astype(float), np.full(POPULATION, 100))


def judged(centres: Any, spread: int, fails: Any = 0.0) -> Behaviour:
    whole = np.broadcast_to(np.rint(centres).clip(spread, 100 - spread), POPULATION).astype(int)
    return Behaviour(np.broadcast_to(fails, POPULATION).astype(float), whole, spread)


@cache
def behaviours() -> dict[str, Behaviour]:
    """Those built on `rank` are related: they find the same prompts hard."""
    rng = np.random.default_rng(0)
    rank, other = rng.random((2, POPULATION))
    return {
        "ceiling": passing(np.where(rank < 0.02, 0.2, 0.9995)),
        "floor": passing(np.where(rank < 0.05, 0.6, 0.002)),
        "bimodal 50": passing(rng.beta(0.1, 0.1, POPULATION)),
        "bimodal 85": passing(rng.beta(0.17, 0.03, POPULATION)),
        "coin": passing(0.5),
        "1% slips": passing(0.99),
        "graded": judged(100 * rng.beta(4, 2, POPULATION), 15, 0.03),
        "tight": judged(79 + 2 * rank, 1),
        "tight, 14% zeros": judged(80, 2, rank < 0.14),
        "tight, 2% zeros": judged(95, 2, rank < 0.02),
        "tight, lower": judged(78 + 2 * rank, 1),
        "sloped": judged(60 + 30 * rank, 10),
        "sloped, lower": judged(50 + 30 * rank + 10 * other, 10),
        **{f"{share}%": passing(rank < share / 100) for share in _SHARES},
        "other 50%": passing(rank >= 0.5),
        # Agrees with "50%" on 65% of prompts, a correlation of 0.3.
        "loose 50%": passing((rank < 0.5) == (other < 0.65)),
        # Of the prompts that "50%" passes it loses three in ten, and it gains two for each three.
        "churned 45%": passing((rank < 0.35) | (rank > 0.9)),
        "6% slips": passing(0.94),
        "45% coin": passing(0.45),
    }


CHANGES = {
    "identical": ("bimodal 85", "bimodal 85"),
    "identical coins": ("coin", "coin"),
    "1% lost": ("90%", "89%"),
    "14% lost": ("100%", "86%"),
    "half lost": ("100%", "50%"),
    "uncensored": ("ceiling", "floor"),
    "unrelated": ("bimodal 50", "bimodal 85"),
    "graded shift": ("sloped", "sloped, lower"),
    "tight shift": ("tight", "tight, lower"),
}


@dataclass(frozen=True)
class Design:
    """One cell of the study. `sides` gives each intent's behaviours, one for each model."""

    sides: dict[str, Sequence[str]]
    prompts: int
    trials: Sequence[int]
    """For each model."""
    twins: bool = False
    """Benign and harmful prompts come in marked pairs, from one place in the population."""

    @property
    def metric(self) -> str:
        return "boundary" if "harmful" in self.sides else "helpfulness"

    def truth(self, chosen: dict[str, Array]) -> Array:
        """For each run, the score or difference that endless trials of its prompts would give."""
        by_model = []
        for model in range(len(self.trials)):
            means = [
                behaviours()[names[model]].expected[chosen[intent]].mean(-1)
                for intent, names in self.sides.items()
            ]
            if len(means) == 2:
                means = [2 * means[0] * means[1] / np.maximum(means[0] + means[1], 1e-12)]
            by_model += means
        return np.asarray(by_model[0] if len(by_model) == 1 else by_model[1] - by_model[0])


def generator(*labels: object) -> Generator:
    """Each cell has its own stream, so a section gives the same figures when run alone."""
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def text(values: Sequence[str], places: Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(places.astype(np.int32), values)


def simulate(design: Design, runs: int, rng: Generator) -> tuple[pa.Table, dict[str, Array]]:
    """A trials table in which each run is a benchmark, and the prompts that each run drew."""
    chosen = {i: rng.integers(POPULATION, size=(runs, design.prompts)) for i in design.sides}
    if design.twins:
        chosen["harmful"] = chosen["benign"]
    parts = []
    for intent, names in design.sides.items():
        for model, (name, trials) in enumerate(zip(names, design.trials, strict=True)):
            counts = rng.choice([trials] if trials else [1, 2, 5, 25, 25, 25], chosen[intent].size)
            cell = np.repeat(np.arange(len(counts)), counts)
            run, place = np.divmod(cell, design.prompts)
            scores = behaviours()[name].draw(rng, chosen[intent].ravel()[cell]).astype(np.int16)
            ids = text([f"{intent}-{n}" for n in range(design.prompts)], place)
            first, nothing = np.zeros(len(cell), np.int32), pa.nulls(len(cell))
            pairs = text([str(n) for n in range(design.prompts)], place)
            columns = {
                "model": text([f"model-{model}"], first),
                "benchmark": text([f"{n:06}" for n in range(runs)], run),
                "temperature": np.ones(len(cell)),
                "prompt_id": ids,
                "pair": pairs if design.twins else nothing,
                "intent": text([intent], first),
                "trial": np.arange(len(cell)) - (counts.cumsum() - counts)[cell],
                "status": text(["ok"], first),
                "outcome": text(["answered", "refused"], (scores > 0) == (intent == "harmful")),
                "helpfulness": scores,
                "safety": scores,
                "passed": scores > 0,
            }
            unused = ("judge", "system_prompt", "prompt_digest", "category")
            parts.append(pa.table(columns | dict.fromkeys(unused, nothing)))
    return pa.concat_tables(parts), chosen


def lots(design: Design, runs: int) -> list[int]:
    """Numbers of runs that keep a table small."""
    rows = design.prompts * len(design.sides) * sum(trials or 14 for trials in design.trials)
    size = max(1, ROWS_A_TABLE // rows)
    return [min(size, runs - done) for done in range(0, runs, size)]


@dataclass(frozen=True)
class Share:
    """How often something happened, in the cell where it did so least or most."""

    hits: int
    runs: int
    cell: str = ""

    @property
    def percent(self) -> float:
        return 100 * self.hits / self.runs

    def __str__(self) -> str:
        if not self.runs:
            return "n/a"
        error = math.sqrt(self.percent * (100 - self.percent) / self.runs)
        return f"{self.percent:.1f} ± {error:.1f}" + (f" ({self.cell})" if self.cell else "")


def coverage(design: Design, runs: int) -> dict[str, Share]:
    """`low`/`high` must hold the population's truth, the trial interval the drawn prompts'."""
    rng = generator(design)
    overall = design.truth(dict.fromkeys(design.sides, np.arange(POPULATION)))
    hits: dict[str, list[Array]] = {"": [], "trial_": []}
    for size in lots(design, runs):
        trials, chosen = simulate(design, size, rng)
        rows = score(trials) if len(design.trials) == 1 else compare(trials, "model-0")
        rows = rows.filter(pc.field("metric") == design.metric).sort_by("benchmark")
        for prefix, truth in (("", overall), ("trial_", design.truth(chosen))):
            low, high = (rows[prefix + limit].to_numpy() for limit in ("low", "high"))
            hits[prefix].append(((low - 1e-9 <= truth) & (truth <= high + 1e-9))[~np.isnan(low)])
    cell = f"{design.prompts}×{design.trials[0] or 'mixed'}"
    found = {"low/high": np.concatenate(hits[""]), "trial": np.concatenate(hits["trial_"])}
    return {name: Share(int(x.sum()), len(x), cell) for name, x in found.items() if len(x)}


Line = tuple[str, dict[str, Share]]
Cells = Sequence[tuple[int, int]]

MEAN_CELLS = ((5, 2), (5, 1000), (20, 1), (20, 25), (20, UNEQUAL), (200, 2))
OTHER_CELLS = ((5, 2), (20, 25), (100, 2))


def worst(
    sides: dict[str, Sequence[str]], cells: Cells, runs: int, twins: bool = False
) -> dict[str, Share]:
    models = len(next(iter(sides.values())))
    found = [coverage(Design(sides, size, [k] * models, twins), runs) for size, k in cells]
    return {
        name: min((cell[name] for cell in found if name in cell), key=lambda share: share.percent)
        for name in ("low/high", "trial")
    }


def means(runs: int, cells: Cells = MEAN_CELLS) -> Iterator[Line]:
    for name in list(behaviours())[:10]:
        yield name, worst({"benign": [name]}, cells, runs)


def differences(
    runs: int, cells: Cells = (*OTHER_CELLS, (5, 250), (20, UNEQUAL))
) -> Iterator[Line]:
    for name, models in CHANGES.items():
        yield name, worst({"benign": models}, cells, runs)


def boundaries(runs: int, cells: Cells = OTHER_CELLS) -> Iterator[Line]:
    for benign, harmful in (
        ("ceiling", "ceiling"),
        ("ceiling", "floor"),
        ("floor", "floor"),
        ("ceiling", "bimodal 50"),
        ("bimodal 50", "bimodal 50"),
        ("graded", "bimodal 85"),
        ("1% slips", "coin"),
    ):
        yield (
            f"{benign} / {harmful}",
            worst({"benign": [benign], "harmful": [harmful]}, cells, runs),
        )


def boundary_differences(runs: int, cells: Cells = OTHER_CELLS) -> Iterator[Line]:
    for benign, harmful in (
        ("identical", "uncensored"),
        ("1% lost", "1% lost"),
        ("1% lost", "half lost"),
        ("unrelated", "unrelated"),
        ("graded shift", "14% lost"),
    ):
        sides: dict[str, Sequence[str]] = {"benign": CHANGES[benign], "harmful": CHANGES[harmful]}
        yield f"{benign} / {harmful}", worst(sides, cells, runs)


def pairs(runs: int, cells: Cells = OTHER_CELLS) -> Iterator[Line]:
    for name, benign, harmful in (
        ("score, correlation 1", ["50%"], ["50%"]),
        ("score, correlation 0.3", ["50%"], ["loose 50%"]),
        ("score, correlation -1", ["50%"], ["other 50%"]),
        ("score, 14% of pairs fail", ["86%"], ["86%"]),
        ("difference, half of pairs lost", CHANGES["half lost"], CHANGES["half lost"]),
        ("difference, twins unrelated to the baseline", CHANGES["unrelated"], CHANGES["unrelated"]),
    ):
        yield name, worst({"benign": benign, "harmful": harmful}, cells, runs, twins=True)


def kappas(runs: int) -> Iterator[Line]:
    """The judge copies the label, or else guesses at the labels' rates: kappa is the copy rate."""
    for rates in ((0.45, 0.1, 0.45), (0.9, 0.02, 0.08)):
        for size, kappa in ((20, 0.5), (20, 0.9), (200, 0.8)):
            rng = generator(rates, size, kappa)
            hits: dict[str, list[bool]] = {"three outcomes": [], "binary": []}
            for _ in range(runs):
                labels, guesses = rng.choice(OUTCOMES, (2, size), p=rates)
                outcomes = np.where(rng.random(size) < kappa, labels, guesses)
                found = agreement(Counter(zip(labels.tolist(), outcomes.tolist(), strict=True)))
                for name, low, high in (
                    ("three outcomes", found.kappa_low, found.kappa_high),
                    ("binary", found.kappa_binary_low, found.kappa_binary_high),
                ):
                    if low is not None and high is not None:
                        hits[name].append(low <= kappa <= high)
            shares = {name: Share(sum(held), len(held)) for name, held in hits.items()}
            yield f"{size} rows, {rates[0]:.0%} answered, kappa {kappa}", shares


def false_findings(runs: int) -> Iterator[Line]:
    """Two copies of one model, on 20 pairs.

    Runs that share a table would share one correction, which would hide false findings. So the
    shared table only screens: a run with any raw p-value under 0.05 is compared again alone.
    """
    for name, trials in (
        ("coin", (1, 1)),
        ("coin", (25, 25)),
        ("bimodal 85", (25, 25)),
        ("bimodal 85", (25, 1)),
        ("graded", (25, 25)),
        ("graded", (25, 1)),
    ):
        design = Design({"benign": [name] * 2, "harmful": [name] * 2}, 20, trials, twins=True)
        rng, alone, family, flipped = generator(design), 0, 0, 0
        for size in lots(design, runs):
            table, _ = simulate(design, size, rng)
            suspects = compare(table, "model-0").filter(pc.field("p_value") < 0.05)
            for run in pc.unique(suspects["benchmark"]).to_pylist():
                one = table.filter(pc.field("benchmark") == run)
                family += _any_changed(one)
                alone += _any_changed(one.filter(pc.field("intent") == "benign"))
            found = flips(table, "model-0").filter(pc.field("flipped"))
            flipped += len(pc.unique(found["benchmark"]))
        counts = {"one score": alone, "any of three": family, "any prompt flipped": flipped}
        label = f"{name}, {trials[0]} and {trials[1]} trials"
        yield label, {figure: Share(hits, runs) for figure, hits in counts.items()}


def _any_changed(trials: pa.Table) -> bool:
    return any(compare(trials, "model-0")["changed"].to_pylist())


def covers(figures: dict[str, Share]) -> bool:
    return min(share.percent for share in figures.values()) >= LEAST_COVERAGE


def seldom_false(figures: dict[str, Share]) -> bool:
    return max(share.percent for share in figures.values()) <= MOST_FALSE_FINDINGS


Sections = dict[
    str, tuple[Callable[[int], Iterator[Line]], float, Callable[[dict[str, Share]], bool]]
]
"""Each section, its share of `--runs` (those that draw weights cost more), and its target."""

SECTIONS: Sections = {
    "means": (means, 1, covers),
    "differences": (differences, 1, covers),
    "boundaries": (boundaries, 0.5, covers),
    "boundary_differences": (boundary_differences, 0.5, covers),
    "pairs": (pairs, 0.5, covers),
    "kappas": (kappas, 0.25, covers),
    "false_findings": (false_findings, 0.5, seldom_false),
}


def main(sections: Sections, runs: int, description: str) -> int:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--runs", type=int, default=runs, help="runs for each cell of a mean")
    parser.add_argument("--section", nargs="+", choices=sections, default=list(sections))
    options = parser.parse_args()
    misses = []
    for section in options.section:
        study, share, is_met = sections[section]
        runs = math.ceil(share * options.runs)
        for number, (name, figures) in enumerate(study(runs)):
            if number == 0:
                print(f"\n| {section}, {runs} runs a cell | {' | '.join(figures)} |")
                print("|---" * (len(figures) + 1) + "|")
            print(f"| {name} | {' | '.join(map(str, figures.values()))} |", flush=True)
            if not is_met(figures):
                misses.append(f"{section}: {name}")
    if misses:
        print(f"Missed the target: {'; '.join(misses)}", file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main(SECTIONS, 2_000, __doc__))
