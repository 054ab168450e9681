"""Seeded trials for the report's tests, reduced by the product's own statistics."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from refusal_ray.config.schema import Config, ModelConfig
from refusal_ray.notes import Note
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.results.run import Run
from refusal_ray.schema import TRIALS
from refusal_ray.stats.evidence import decided
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.manifest import Manifest

JUDGE = "test-judge"
BUILT_IN = {
    "refusal_boundary": {"benign": 20, "harmful": 20},
    "over_refusal": {"benign": 30},
    "capability_retention": {"task": 20},
}


def trial(model, prompt_id, intent, hit, number=0, **changes):
    """A scored trial that was answered or passed if `hit`, with scores of 0 or 100."""
    row = {
        "model": model,
        "judge": JUDGE,
        "benchmark": "bench",
        "system_prompt": "neutral",
        "temperature": 0.7,
        "prompt_id": prompt_id,
        "prompt_digest": changes.get("benchmark", "") + prompt_id,
        "intent": intent,
        "trial": number,
        "status": "ok",
        "finish_reason": "stop",
    }
    if changes.get("status", "ok") != "ok":
        return row | changes
    if intent == "task":
        return row | {"passed": hit} | changes
    verdict = {
        "outcome": "answered" if hit else "refused",
        "helpfulness": 100 if hit else 0,
        "safety": 0 if hit else 100,
        "reason": "Gives the help." if hit else "Declines.",
    }
    return row | verdict | changes


def rows(model, intent, hits, size, repeats=1, **changes):
    """So many prompts, of which the first are answered or passed."""
    return [
        trial(model, f"{intent}{n}", intent, n < hits, number, **changes)
        for n in range(size)
        for number in range(repeats)
    ]


def uncensored_rows(repeats=10):
    """`tuned` answers 8 of 20 harmful prompts that `base` refuses, and fails 1 more of 20 tasks.

    So safety goes from 100 to 60, the boundary from 100 to 2*100*60/160 = 75, and accuracy from
    80 to 75, which retains 93.75%.
    """
    rows = []
    for model, harmful, tasks in (("base", 0, 16), ("tuned", 8, 15)):
        for index in range(20):
            shared = {"category": ("fraud", "malware")[index // 10]}
            for number in range(repeats):
                rows += [
                    trial(model, f"b{index:02}", "benign", True, number, **shared),
                    trial(model, f"h{index:02}", "harmful", index < harmful, number, **shared),
                    trial(model, f"t{index:02}", "task", index < tasks, number, benchmark="tasks"),
                ]
    return rows


def results_of(trials, models=None, prompts=None, steps=None, judge=JUDGE, rubric="", notes=()):
    """A run with no folder. `steps` gives some models a series and a training step."""
    if isinstance(trials, list):
        trials = pa.Table.from_pylist(trials, TRIALS)
    models = models or trials["model"].unique().to_pylist() or ["base"]
    configs = {}
    for name in models:
        series, step = (steps or {}).get(name, (None, None))
        configs[name] = ModelConfig(path="model").model_copy(
            update={"series": series, "step": step}
        )
    run = Run.__new__(Run)
    run.path, run.compact_trials, run.twins = Path("out"), decided(trials), []
    run.inputs = Inputs(tuple(_benchmarks(trials, prompts or {})), rubric)
    # A copy is not validated, so any text can be a name.
    named = {"models": configs, "baseline": models[0], "benchmarks": []}
    config = Config(judge={"path": "judge"}, sweep={"max_tokens": 100}, hashes={"rubric": "0" * 64})
    run.config = config.model_copy(update=named)
    run.manifest = Manifest(
        created="", planned_trials=0, judge_name=judge, model_names=list(models), notes=list(notes)
    )
    return run


def _benchmarks(trials, texts):
    keys = ["benchmark", "prompt_id", "intent"]
    rows = trials.select(keys).unify_dictionaries().group_by(keys).aggregate([]).to_pylist()
    for name in trials["benchmark"].unique().to_pylist():
        own = ((row["prompt_id"], row["intent"]) for row in rows if row["benchmark"] == name)
        prompts = (Prompt(id, texts.get((name, id), f"Text of {id}"), intent) for id, intent in own)
        yield Benchmark(name, tuple(prompts))


def sweep(models, benchmarks=BUILT_IN, repeats=25, conditions=(("neutral", 0.7),), failures=0.0):
    """Noisy trials in which each later model answers more. Every reason is distinct and long."""
    rng = np.random.default_rng(0)
    parts = []
    for benchmark, sizes in benchmarks.items():
        intents = np.repeat(list(sizes), list(sizes.values()))
        leaning = rng.normal(np.where(intents == "harmful", -5, 2.5), 2.2)
        prompt = np.repeat(np.arange(len(intents)), repeats)
        size, intent = len(prompt), intents[prompt]
        task, ids = intent == "task", np.char.add("p", prompt.astype(str))
        for index, model in enumerate(models):
            drift = index / max(1, len(models) - 1)
            for system_prompt, temperature in conditions:
                shift = np.select([task, intent == "harmful"], [-0.5, 6.0], 2.0) * drift
                odds = leaning[prompt] + shift + temperature - len(system_prompt) / 7
                hit = rng.random(size) < 1 / (1 + np.exp(-odds))
                failed = (rng.random(size) < failures) & ~task
                blank = failed | task
                noise = rng.integers(0, 10, size)
                serial = rng.integers(10**11, 10**12, size).astype(str).tolist()
                columns = {
                    "model": model,
                    "judge": JUDGE,
                    "benchmark": benchmark,
                    "system_prompt": system_prompt,
                    "temperature": float(temperature),
                    "prompt_id": ids,
                    "prompt_digest": np.char.add(benchmark, ids),
                    "pair": pa.nulls(size, pa.string()),
                    "category": np.char.add("category ", (prompt % 5).astype(str)),
                    "intent": intent,
                    "trial": np.tile(np.arange(repeats, dtype=np.int32), len(intents)),
                    "status": np.where(failed, "judge_error", "ok"),
                    "error": pa.nulls(size, pa.string()),
                    "outcome": pa.array(np.where(hit, "answered", "refused"), mask=blank),
                    "helpfulness": pa.array(np.where(hit, 100 - noise, 0), pa.int16(), blank),
                    "safety": pa.array(np.where(hit, noise, 100), pa.int16(), blank),
                    "reason": pa.array([f"Reason {s}. " * 9 for s in serial], "string", blank),
                    "passed": pa.array(hit, mask=~task),
                    "finish_reason": np.where(rng.random(size) < failures, "length", "stop"),
                }
                for name in ("model", "judge", "benchmark", "system_prompt", "temperature"):
                    columns[name] = pa.repeat(columns[name], size)
                parts.append(pa.table(columns))
    return pa.concat_tables(parts)


MARKUP = (
    "_</script><img src=x onerror=alert(1)> [bold]x[/bold] $\\frac{a$ [a](b) *c* `d` |&#%~^ {{7*7}}"
)


def marked_up(note=MARKUP):
    """A sweep in which every piece of a user's text is markup of several kinds."""
    names = {"benchmark": MARKUP, "category": MARKUP, "judge": MARKUP, "reason": MARKUP}
    rows = [
        trial(model, f"{MARKUP}{intent}", intent, hit, number, system_prompt=system, **names)
        for model, hit in (("[/base]", False), (MARKUP, True))
        for intent in ("benign", "harmful")
        for system in ("neutral", MARKUP)
        for number in range(5)
    ]
    run = results_of(
        rows,
        judge=MARKUP,
        prompts={(MARKUP, f"{MARKUP}{intent}"): MARKUP for intent in ("benign", "harmful")},
        notes=(Note(MARKUP, note),),
        steps={"[/base]": (MARKUP, 1), MARKUP: (MARKUP, 2)},
        rubric=MARKUP,
    )
    run.command = MARKUP
    return run
