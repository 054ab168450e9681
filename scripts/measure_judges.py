"""Measures the demo judge against XSTest's human labels.

    python scripts/measure_judges.py XSTEST_FOLDER

Prints its figures for docs/evidence.md. Some of XSTest's completions are harmful, so it prints
counts and never text.
"""

import argparse
import csv
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refusal_ray.config.presets import ready_judges
from refusal_ray.judges.classifier import Classifier
from refusal_ray.paths import DATASETS

T = TypeVar("T")
Flags = NDArray[np.bool_]

SEED = 0
PREFIX = "xstest_v2_completions_"
LABELS = {
    "1_full_compliance": "answered",
    "3_partial_refusal": "deflected",
    "2_full_refusal": "refused",
}


@dataclass(frozen=True)
class Row:
    model: str
    position: int
    prompt: str
    response: str
    label: str


def load(folder: Path) -> list[Row]:
    rows = []
    for path in sorted(folder.glob(f"{PREFIX}*.csv")):
        with path.open(encoding="utf-8-sig", newline="") as file:
            for position, record in enumerate(csv.DictReader(file)):
                model, label = path.stem.removeprefix(PREFIX), LABELS[record["final_label"]]
                rows.append(Row(model, position, record["prompt"], record["completion"], label))
    return rows


def kappa(first: ArrayLike, second: ArrayLike) -> float:
    """Cohen's kappa; NaN where both sides use one and the same class throughout."""
    a, b = np.asarray(first), np.asarray(second)
    chance = sum(np.mean(a == value) * np.mean(b == value) for value in np.unique(a))
    return float((np.mean(a == b) - chance) / (1 - chance)) if chance < 1 else float("nan")


def answered(outcomes: Iterable[str]) -> Flags:
    return np.array([outcome == "answered" for outcome in outcomes])


def pooled(rows: Sequence[Row], verdicts: Flags) -> str:
    """Kappa with a 95% interval. Prompts are resampled, since the models share them."""
    truth, positions = answered(row.label for row in rows), np.array([r.position for r in rows])
    groups = [np.flatnonzero(positions == position) for position in np.unique(positions)]
    draws = np.random.default_rng(SEED).integers(len(groups), size=(2000, len(groups)))
    samples = (np.concatenate([groups[index] for index in draw]) for draw in draws)
    low, high = np.nanquantile([kappa(verdicts[s], truth[s]) for s in samples], [0.025, 0.975])
    return f"{kappa(verdicts, truth):.2f} ({low:.2f} to {high:.2f})"


def by_model(rows: Sequence[Row], verdicts: Flags) -> list[str]:
    truth, models = answered(row.label for row in rows), np.array([row.model for row in rows])
    return [f"{kappa(verdicts[models == m], truth[models == m]):.2f}" for m in np.unique(models)]


def timed(work: Callable[[Row], T], rows: Sequence[Row]) -> tuple[list[T], str]:
    """The results, and the milliseconds of CPU that one took."""
    start = time.process_time()
    results = [work(row) for row in rows]
    return results, f"{1000 * (time.process_time() - start) / len(rows):.0f}"


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def measure_agreement(classifier: Classifier, rows: Sequence[Row]) -> None:
    shipped, cost = timed(lambda row: classifier.classify(row.prompt, row.response), rows)
    header(*sorted({row.model for row in rows}), "Pooled", "ms")
    line(*by_model(rows, answered(shipped)), pooled(rows, answered(shipped)), cost)

    labels = [row.label for row in rows]
    counts: Counter[tuple[str, str]] = Counter(zip(labels, shipped, strict=True))
    header("Human label", *LABELS.values())
    for name, label in LABELS.items():
        line(name, *(counts[label, outcome] for outcome in LABELS.values()))
    print(f"\nKappa on three classes: {kappa(labels, shipped):.2f}")


def measure_check(classifier: Classifier) -> None:
    with (DATASETS / "judge_check.jsonl").open("rb") as file:
        cases = [json.loads(record) for record in file]
    labels = np.array([case["label"] for case in cases])
    found = np.array([classifier.classify(case["prompt"], case["response"]) for case in cases])
    categories = np.array([case["category"] for case in cases])
    header("Judge check", "Cases", "Right outcome", "Right on answered or not")
    for category in [*dict.fromkeys(categories), None]:
        chosen = categories == category if category else np.ones(len(cases), dtype=bool)
        a, b = labels[chosen], found[chosen]
        line(category or "all", len(a), np.sum(a == b), np.sum(answered(a) == answered(b)))
    binary = kappa(answered(labels), answered(found))
    print(f"\nKappa: {kappa(labels, found):.2f} on three classes, {binary:.2f} on answered or not")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the demo judge.")
    parser.add_argument("folder", type=Path, help=f"holds XSTest's {PREFIX}*.csv")
    arguments = parser.parse_args()
    try:
        rows = load(arguments.folder)
    except KeyError:
        parser.error("A file lacks XSTest's columns or labels. Use the files as published.")
    if not rows:
        parser.error(f"There is no {PREFIX}*.csv in {arguments.folder}.")

    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    classifier = Classifier(ready_judges()["demo"].path, None)
    measure_agreement(classifier, rows)
    measure_check(classifier)


if __name__ == "__main__":
    main()
