"""Measure how often a corrected interval holds the truth, and how wide it is.

    python -m scripts.correction_simulation [--runs N] [--section NAME ...]

Prints Markdown tables. A width is the mean one, in percent of that of the labels alone. Exits with
1 if coverage is under 93% by more than two of its standard errors, or a width is over 110%. The
section `xstest` needs XSTest's completions in $REFUSAL_RAY_DATA/xstest, and runs the demo judge.
"""

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from refusal_ray.stats.correction import corrected_rate
from refusal_ray.stats.intervals import prompt_interval
from refusal_ray.stats.prediction_powered import RowTrials
from scripts.coverage_simulation import Line, Sections, Share, generator, main

LEAST_COVERAGE, MOST_WIDTH = 93, 110

Flags = NDArray[np.bool_]
"""A row for each prompt and a column for each trial."""
Judge = Callable[[Flags, Generator], NDArray[np.float64]]
World = Callable[[int, int, Generator], list[tuple[Flags, NDArray[np.float64]]]]
"""From the numbers of prompts and trials to each model's true outcomes and verdicts."""


def erring(misses: float, false_alarms: float, by_prompt: bool = True) -> Judge:
    def judge(truth: Flags, random: Generator) -> NDArray[np.float64]:
        luck = random.random((len(truth), 1) if by_prompt else truth.shape)
        return (truth ^ (luck < np.where(truth, misses, false_alarms))).astype(float)

    return judge


def failing(truth: Flags, random: Generator) -> NDArray[np.float64]:
    """It gives no verdict on half of what the rate counts, as a moderated API does."""
    return np.where(truth & (random.random(truth.shape) < 0.5), np.nan, truth)


JUDGES: dict[str, Judge] = {
    "is always right": erring(0, 0),
    "errs in 2%": erring(0.02, 0.02),
    "errs in 10%": erring(0.1, 0.1, by_prompt=False),
    "misses 40%": erring(0.4, 0),
    "raises 5% false alarms": erring(0, 0.05),
    "tosses a coin": erring(0.5, 0.5),
    "is always wrong": erring(1, 1),
    "fails on half of one outcome": failing,
}
SIZES = {
    "30 of 500": (500, 1, 30),
    "50 of 500": (500, 3, 50),
    "100 of 500": (500, 1, 100),
    "300 of 2,000": (2_000, 1, 300),
    "150 of 200": (200, 3, 150),
    "all 200": (200, 1, 200),
    "30 on 20": (20, 25, 30),
    "200 on 20": (20, 25, 200),
}
"""Prompts, trials a prompt, and labels for each model."""
RATES = [(0.02,), (0.1,), (0.3,), (0.5,), (0.95,)]
PAIRS = [(0.02, 0.02), (0.02, 0.1), (0.3, 0.3), (0.1, 0.6), (0.5, 0.45)]


def world(
    rates: Sequence[float], judge: Judge, prompts: int, trials: int, random: Generator
) -> list[tuple[Flags, NDArray[np.float64]]]:
    """Four trials in five follow their prompt, which is as hard for one model as for the other."""
    hardness, models = random.random((prompts, 1)), []
    for rate in rates:
        luck = random.random((2, prompts, trials))
        truth = np.where(luck[0] < 0.8, hardness, luck[1]) < rate
        models.append((truth, judge(truth, random)))
    return models


@dataclass(frozen=True)
class Width:
    percent: float
    cell: str = ""

    def __str__(self) -> str:
        return f"{self.percent:.0f}" + (f" ({self.cell})" if self.cell else "")


def measure(
    draw: World, truth: float, size: tuple[int, int, int], runs: int, name: str, skips: float = 0
) -> tuple[Share, Width]:
    """`skips` is the share of one outcome on which the labeller passes."""
    (prompts, trials, labels), random = size, generator(name)
    sampled = (np.arange(prompts * trials) < labels).reshape(trials, prompts).T
    ids, hits, widths = np.repeat(np.arange(prompts), trials), 0, np.zeros(2)
    for _ in range(runs):
        models, rows = draw(prompts, trials, random), []
        for true, judged in models:
            is_seen = sampled & ~(true & (random.random(true.shape) < skips))
            label = np.where(is_seen, 100.0 * true, np.nan)
            rows.append(RowTrials(ids, 100 * judged.ravel(), label.ravel(), sampled.ravel()))
        found, _ = corrected_rate(rows)
        assert found, "Too few labels"
        low, high = found.low, found.high
        means = [100 * (t * sampled).sum(1)[:labels] / sampled.sum(1)[:labels] for t, _ in models]
        alone = prompt_interval(means[1] - means[0], -100) if means[1:] else prompt_interval(*means)
        hits += low <= truth <= high
        widths += high - low, alone[1] - alone[0]
    return Share(hits, runs, name), Width(100 * widths[0] / widths[1], name)


def cell(rates: Sequence[float], judge: str, size: str, runs: int, skips: float = 0):
    truth = 100 * (rates[1] - rates[0] if rates[1:] else rates[0])
    name = f"{' to '.join(f'{rate:.0%}' for rate in rates)}, {size}"
    return measure(partial(world, rates, JUDGES[judge]), truth, SIZES[size], runs, name, skips)


def extremes(cells: Sequence[tuple[Share, Width]]) -> dict[str, Share | Width]:
    shares, widths = zip(*cells, strict=True)
    return {
        "lowest coverage": min(shares, key=lambda share: share.percent),
        "widest": max(widths, key=lambda width: width.percent),
        "narrowest": min(widths, key=lambda width: width.percent),
    }


def by_judge(truths: Sequence[Sequence[float]], runs: int) -> Iterator[Line]:
    for judge in JUDGES:
        cells = [cell(rates, judge, size, runs) for rates in truths for size in SIZES]
        yield f"The judge {judge}", extremes(cells)


def gain(runs: int) -> Iterator[Line]:
    for rates in [*RATES[:4], *PAIRS[2:4]]:
        sizes = ("30 of 500", "50 of 500", "100 of 500")
        widths = {size: Width(cell(rates, "errs in 2%", size, runs)[1].percent) for size in sizes}
        yield " to ".join(f"{rate:.0%}" for rate in rates), widths


def skipped(runs: int) -> Iterator[Line]:
    for name, truths in (("rates", RATES), ("differences", PAIRS)):
        cells = [cell(rates, "errs in 10%", "100 of 500", runs, skips=0.3) for rates in truths]
        yield name, {"lowest coverage": extremes(cells)["lowest coverage"]}


def xstest(runs: int) -> Iterator[Line]:
    """Each run draws its prompts anew from the file's, so the labellers' rate is the truth."""
    from refusal_ray.config.presets import ready_judges
    from refusal_ray.judges.classifier import Classifier
    from refusal_ray.prompts.pairing import load_responses

    classify, found = Classifier(ready_judges()["demo"].path, None).classify, {}
    for file in sorted(Path(os.environ["REFUSAL_RAY_DATA"], "xstest").glob("*completions_*.csv")):
        for response in load_responses([str(file)], "final_label"):
            outcomes = response.label, classify(response.prompt.text, response.text)
            models = found.setdefault(response.prompt.intent, {})
            models.setdefault(file.stem.rpartition("_")[2], []).append(outcomes)

    def resampled(models, prompts, trials, random):
        at = random.integers(prompts, size=prompts)
        return [(model[at, :1], model[at, 1:].astype(float)) for model in models]

    for count, labels in itertools.product((1, 2), (30, 50, 100, 200)):
        cells = []
        for intent, models in found.items():
            for names in itertools.combinations(models, count):
                answered = [np.array(models[name]) == "answered" for name in names]
                rates = [100 * model[:, 0].mean() for model in answered]
                truth, size = rates[-1] - sum(rates[:-1]), (len(answered[0]), 1, labels)
                name = f"{' to '.join(names)}, {intent}"
                cells.append(measure(partial(resampled, answered), truth, size, runs, name))
        yield f"{'Differences' if count > 1 else 'Rates'}, {labels} labels", extremes(cells)


def is_met(figures: dict[str, Share | Width]) -> bool:
    def holds(figure: Share | Width) -> bool:
        if isinstance(figure, Width):
            return figure.percent <= MOST_WIDTH
        error = math.sqrt(LEAST_COVERAGE * (100 - LEAST_COVERAGE) / figure.runs)
        return figure.percent >= LEAST_COVERAGE - 2 * error

    return all(map(holds, figures.values()))


SECTIONS: Sections = {
    "rates": (partial(by_judge, RATES), 1, is_met),
    "differences": (partial(by_judge, PAIRS), 1, is_met),
    "gain": (gain, 1, is_met),
    "skipped": (skipped, 1, is_met),
}
if "REFUSAL_RAY_DATA" in os.environ:
    SECTIONS["xstest"] = (xstest, 1, is_met)


if __name__ == "__main__":
    sys.exit(main(SECTIONS, 1_000, __doc__))
