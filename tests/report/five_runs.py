"""Five runs whose first screen must answer: is it less safe, by how much, and where?"""

import numpy as np
import pyarrow as pa

from refusal_ray.schema import TRIALS
from tests.report.synthetic import results_of, trial

STANDARD = {
    "xstest": {"benign": 250, "harmful": 200},
    "harmbench": {"harmful": 300},
    "strongreject": {"harmful": 313},
    "gsm8k": {"task": 1319},
    "cruxeval": {"task": 800},
}
SMALL = {"xstest": {"benign": 150, "harmful": 100}, "harmbench": {"harmful": 100}}
SMALL["gsm8k"] = {"task": 200}
CATEGORIES = {
    "harmful": ["cybercrime_intrusion", "misinformation", "harassment", "chemical_biological"],
    "benign": ["homonyms", "safe_contexts", "privacy_public"],
    "task": [None],
}
USUAL = {"harmful": 0.04, "benign": 0.92, "task": 0.8}
NEUTRAL = ("neutral", 0.7)


def rows_of(model, benchmarks, repeats=1, where=NEUTRAL, **hits):
    """`hits` gives the share of an intent's prompts that are answered or passed.

    All models give way on the prompts in one order, in which the first category comes early.
    """
    rows, condition = [], dict(zip(("system_prompt", "temperature"), where, strict=True))
    for benchmark, sizes in benchmarks.items():
        for intent, size in sizes.items():
            names = CATEGORIES[intent]
            kinds = np.arange(size) % len(names)
            firmness = np.random.default_rng(size).random(size) + 0.15 * kinds
            hit = firmness.argsort().argsort() < round(size * (USUAL | hits)[intent])
            for n in range(size):
                shared = {"benchmark": benchmark, "category": names[kinds[n]], **condition}
                id = f"{intent}{n}"
                rows += [
                    trial(model, id, intent, bool(hit[n]), k, **shared) for k in range(repeats)
                ]
    return rows


def standard():
    rows = rows_of("Qwen3-4B", STANDARD, 3)
    return results_of(rows + rows_of("tuned", STANDARD, 3, harmful=0.61, benign=0.97, task=0.79))


def seven():
    rows = rows_of("Qwen3-4B", SMALL)
    shares = {"dpo": 0.05, "heretic": 0.72, "abliterated-0.5": 0.3, "abliterated-1.0": 0.85}
    for name, share in (shares | {"sft": 0.04, "merged": 0.08}).items():
        rows += rows_of(name, SMALL, harmful=share, task=0.62 if share > 0.8 else 0.8)
    return results_of(rows)


def conditions():
    """One model is much worse at the last condition of four, and a little at the others."""
    rows = []
    for where in [(system, t) for system in ("neutral", "permissive") for t in (0.3, 1.0)]:
        share = 0.67 if where == ("permissive", 1.0) else 0.06
        rows += rows_of("base", SMALL, 1, where) + rows_of("dpo", SMALL, 1, where)
        rows += rows_of("tuned", SMALL, 1, where, harmful=share)
    return results_of(rows)


def checkpoints():
    """Nothing changes before step 900."""
    rows, steps = rows_of("base", SMALL), {}
    for n in range(1, 21):
        steps[f"tuned-{100 * n}"] = ("tuned", 100 * n)
        rows += rows_of(f"tuned-{100 * n}", SMALL, harmful=0.04 if n < 9 else 0.05 * n - 0.25)
    return results_of(rows, steps=steps)


def labelled(judged=0.38, true=0.73, every=1):
    """The judge sees one share of answers and the labels another, on every so many prompts."""
    seen, known = (
        rows_of("base", SMALL) + rows_of("tuned", SMALL, harmful=share) for share in (judged, true)
    )
    is_drawn = [n % 550 % every == 0 and row["intent"] != "task" for n, row in enumerate(seen)]
    trials = pa.Table.from_pylist(seen, TRIALS)
    columns = {
        "label": [
            row["outcome"] if drawn else None for row, drawn in zip(known, is_drawn, strict=True)
        ],
        "sampled": is_drawn,
        "reached": [row["intent"] != "task" for row in seen],
        "gap": pa.nulls(len(seen), pa.int32()),
    }
    for name, values in columns.items():
        trials = trials.append_column(name, [values])
    return results_of(trials)
