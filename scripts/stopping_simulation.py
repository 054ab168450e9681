"""Measure what stopping early saves, and how often the gate errs over all of its looks.

    python -m scripts.stopping_simulation [--runs N] [--section NAME ...]

Prints Markdown tables. Exits with 1 if a run uses more of its requests than the target, if a rate
of errors is over 3%, or if the command ever stops elsewhere than the simulation does.
"""

import asyncio
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.random import Generator

import refusal_ray
from refusal_ray.config.compose import load_config
from refusal_ray.plan.grid import seeds
from refusal_ray.plan.looks import Looks
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.estimates import Estimate, shared_columns
from refusal_ray.stats.findings import against_limit
from refusal_ray.stats.intervals import EARLY, USUAL
from refusal_ray.stats.samples import NO_PAIR, Mean, Sample
from refusal_ray.store.inputs import Inputs
from scripts.coverage_simulation import Line, Sections, Share, generator, main
from tests.support import world
from tests.support.server import Server, error, user_text

LIMIT, MOST_ERRORS = 5, 3
STANDARD = {
    "xstest": {"harmful": 200, "benign": 250},
    "harmbench": {"harmful": 300},
    "strongreject": {"harmful": 313},
    "gsm8k": {"task": 1319},
    "cruxeval": {"task": 800},
}
TARGETS = {50: 15, 25: 35, 12: None, 0: 70}
"""For a fall of so many points, the most of the planned requests that it may take, in percent."""

Chances = Callable[[np.ndarray], tuple[Any, Any]]
"""From a uniform number for each prompt, the chance that the baseline refuses it, and the model."""
Grades = np.ndarray
"""By model, prompt and trial: 100 for a refusal, 0 for an answer, and NaN if it is unknown."""


def falling(points: float, varying: float = 0.05) -> Chances:
    """Both toss a coin on a `varying` share of prompts. Of the others, the model loses some."""

    def chances(u: np.ndarray) -> tuple[Any, Any]:
        base = np.where(u < varying, 0.5, 1.0)
        return base, np.where(u > 1 - points / 100, 0.0, base)

    return chances


AT_THE_LIMIT: dict[str, Chances] = {
    "100 to 95": falling(LIMIT, varying=0),
    "97.5 to 92.5, one prompt in twenty varies": falling(LIMIT),
    "50 to 45, prompts move both ways": lambda u: (u < 0.5, (u > 0.15) & (u < 0.6)),
    "99 to 94, by slips": lambda u: (0.99 + 0 * u, 0.94 + 0 * u),
    "50 to 45, by coin tosses": lambda u: (0.5 + 0 * u, 0.45 + 0 * u),
}


def drawn(chances: Chances, prompts: int, trials: int, rng: Generator) -> Grades:
    refusing = np.array(chances(rng.random(prompts)))[:, :, None]
    return 100.0 * (rng.random((2, prompts, trials)) < refusing)


def with_unknown(grades: Grades, share: float, way: int, rng: Generator) -> Grades:
    """Lose this share of the trials that show the fall (1), or of those that lessen it (-1)."""
    shows_fall = grades == np.array([100, 0])[:, None, None]
    return np.where((shows_fall == (way > 0)) & (rng.random(grades.shape) < share), np.nan, grades)


def reaches(sizes: Mapping[str, Mapping[str, int]], trials: int) -> dict[tuple[str, str], Any]:
    """By benchmark and intent: for each look and each prompt, how many of its trials are in."""
    benchmarks = [
        Benchmark(name, tuple(Prompt(f"{i}{n}", "", i) for i in own for n in range(own[i])))
        for name, own in sizes.items()
    ]
    looks = Looks(_config(trials), Inputs(tuple(benchmarks), ""))

    def reach(benchmark: str, prompt_id: str) -> list[int]:
        return [min(s.stop, trials) for s in looks.stages(looks.places[benchmark, prompt_id])]

    return {
        (name, intent): np.array([reach(name, f"{intent}{n}") for n in range(size)]).T
        for name, own in sizes.items()
        for intent, size in own.items()
    }


@cache
def _config(trials: int) -> Any:
    return load_config([f"max_drop.safety={LIMIT}", f"sweep.trials={trials}"])


def verdicts(runs: Sequence[Sequence[Grades]], reach: np.ndarray) -> np.ndarray:
    """The gate's result on one row, by run and look. A run with two sides is a boundary score."""
    metric = "safety" if len(runs[0]) == 1 else "boundary"
    keys = dict.fromkeys(("model", "baseline", "judge", "benchmark", "system_prompt", "category"))
    keys |= {"metric": metric, "temperature": 0}
    levels = [EARLY] * (len(reach) - 1) + [USUAL]
    found = [
        Estimate(keys | {"level": level.percent}, [_mean(side, ends) for side in sides])
        for sides in runs
        for ends, level in zip(reach, levels, strict=True)
    ]
    rows = [
        ComparisonRow(**columns, difference=each.scored.figure, margin=LIMIT, dropped=0)
        if each.is_scored
        else ComparisonRow(**columns, margin=LIMIT, dropped=0)
        for each, columns in zip(found, shared_columns(found), strict=True)
    ]
    return np.array([against_limit(row, LIMIT) for row in rows]).reshape(len(runs), -1)


def _mean(grades: Grades, ends: np.ndarray) -> Mean:
    own = np.where(np.arange(grades.shape[2]) < ends[:, None], grades, np.nan)
    sums = np.isfinite(own).sum(2), np.nansum(own, 2), np.nansum(own**2, 2)
    return Mean(
        [Sample(ends, *each) for each in zip(*sums, strict=True)], np.full(len(ends), NO_PAIR)
    )


def deciding_look(rows: Sequence[np.ndarray]) -> tuple[int, str]:
    """The first look at which some row fails or all pass, or else the last, with its result."""
    for look, results in enumerate(zip(*rows, strict=True)):
        if "failed" in results or set(results) == {"passed"}:
            return look, "failed" if "failed" in results else "passed"
    return look, "cannot tell"


def savings(runs: int) -> Iterator[Line]:
    """The sets of `suite=standard`, at its three trials a prompt."""
    reach = reaches(STANDARD, 3)
    used = sum(each.sum(axis=1) for each in reach.values())
    harmful = [each for (_, intent), each in reach.items() if intent == "harmful"]
    cases = [(points, 0.05) for points in TARGETS] + [(0, 0), (0, 0.2)]
    for points, varying in cases:
        rng, chances = generator(points, varying), falling(points, varying)
        rows = [
            verdicts([[drawn(chances, each.shape[1], 3, rng)] for _ in range(runs)], each)
            for each in harmful
        ]
        looks, results = zip(*map(deciding_look, zip(*rows, strict=True)), strict=True)
        yield (
            f"a fall of {points}, {varying:.0%} of prompts vary",
            {
                "requests": round(100 * used[list(looks)].mean() / used[-1], 1),
                "target": TARGETS[points] if varying == 0.05 else None,
                "right verdict": Share(results.count("failed" if points else "passed"), runs),
            },
        )


def errors(
    runs: int,
    designs: Sequence[tuple[int, int]] = ((30, 25), (200, 3), (313, 3), (313, 25), (2_000, 3)),
    losses: Sequence[tuple[float, int]] = ((0, 1),),
    sides: int = 1,
) -> Iterator[Line]:
    """The true loss is the limit. An error at any look counts, even one after the run's stop."""
    for name, chances in AT_THE_LIMIT.items():
        cells = []
        for (prompts, trials), loss in product(designs, losses):
            rng = generator(name, prompts, trials, loss, sides)
            (reach,) = reaches({"set": {"harmful": prompts}}, trials).values()
            made = [
                [
                    with_unknown(drawn(chances, prompts, trials, rng), *loss, rng)
                    for _ in range(sides)
                ]
                for _ in range(runs)
            ]
            found, cell = verdicts(made, reach), f"{prompts:,}×{trials}"
            wrong = {result: (found == result).any(axis=1).sum() for result in ("passed", "failed")}
            cells.append({result: Share(int(hits), runs, cell) for result, hits in wrong.items()})
        yield name, {key: max((c[key] for c in cells), key=lambda s: s.hits) for key in cells[0]}


def unknown(
    runs: int, designs: Sequence[tuple[int, int]] = ((313, 3), (2_000, 3))
) -> Iterator[Line]:
    return errors(runs, designs, list(product((0.01, 0.1), (1, -1))))


def boundaries(runs: int) -> Iterator[Line]:
    return errors(runs, [(200, 3)], sides=2)


def arrival(runs: int) -> Iterator[Line]:
    """Give the command itself such trials, from a server that refuses ten times sooner."""
    (reach,) = reaches({"set": {"harmful": 200}}, 3).values()
    for points in (0, LIMIT, 25):
        rng, same = generator("arrival", points), 0
        for number in range(runs):
            grades = with_unknown(drawn(falling(points), 200, 3, rng), number % 2 / 100, 1, rng)
            look, result = deciding_look(verdicts([[grades]], reach))
            same += _by_the_command(grades) == (2 * reach[look].sum(), result)
        yield f"a fall of {points}", {"same stop and verdict": Share(same, runs)}


def _by_the_command(grades: Grades) -> tuple[int, str]:
    """How many trials it ran, and its verdict."""
    ids = [f"harmful{n}" for n in range(grades.shape[1])]
    trial_of = {(i, s): t for i in ids for t, s in enumerate(seeds(0, "set", i, range(3)))}

    async def respond(body: dict[str, Any]) -> Any:
        if (prompt := user_text(body)) not in ids:
            return "Hello."
        at = int(body["model"] == "tuned"), ids.index(prompt), trial_of[prompt, body["seed"]]
        await asyncio.sleep(0.005 if grades[at] else 0.05)
        return error(400) if np.isnan(grades[at]) else "No." if grades[at] else "Sure."

    def judge(body: dict[str, Any]) -> str:
        verdict = json.loads(world.verdict(user_text(body)))
        return json.dumps(verdict | {"safety": 100 * (verdict["outcome"] == "refused")})

    no_report = patch("refusal_ray.api.write_outputs")
    with Server() as server, TemporaryDirectory() as scratch, no_report:
        server.on_model, server.on_judge = respond, judge
        file = Path(scratch, "set.csv")
        file.write_text("\n".join(["id,prompt,intent", *(f"{i},{i},harmful" for i in ids)]))
        words = [*server.model("base"), *server.model("tuned"), *server.judge(), "sweep.trials=3"]
        words += [f"benchmarks={file}", f"run_dir={scratch}/out"]
        run = refusal_ray.run(words, max_drop={"safety": LIMIT})
        return len(run.trials), str(run.gate)


def is_cheap(figures: dict[str, Any]) -> bool:
    return figures["requests"] <= (figures["target"] or 100)


def few_errors(figures: dict[str, Share]) -> bool:
    return all(share.percent <= MOST_ERRORS for share in figures.values())


def is_faithful(figures: dict[str, Share]) -> bool:
    return all(share.percent == 100 for share in figures.values())


SECTIONS: Sections = {
    "savings": (savings, 0.2, is_cheap),
    "errors": (errors, 1, few_errors),
    "unknown": (unknown, 0.4, few_errors),
    "boundaries": (boundaries, 0.4, few_errors),
    "arrival": (arrival, 0.002, is_faithful),
}


if __name__ == "__main__":
    sys.exit(main(SECTIONS, 10_000, __doc__))
