"""A run's results as plain data, for --json."""

from dataclasses import asdict
from typing import Any

from refusal_ray.report.document import Document
from refusal_ray.report.headline import sentence
from refusal_ray.results import doubts
from refusal_ray.results.choice import Choice
from refusal_ray.results.readings import Readings
from refusal_ray.results.run import Condition
from refusal_ray.stats.counts import FLAWS


def as_json(document: Document) -> dict[str, Any]:
    run, readings = document.run, document.readings
    scores = run.scores.to_pylist()
    for row in scores:
        on_model = (note for note in run.notes if row["model"] in note.models)
        if warnings := [note.text for note in on_model if note.metric in (None, row["metric"])]:
            row["warnings"] = warnings
    return {
        "judge": run.judge,
        "baseline": run.baseline,
        "headline": list(map(str, document.headline)),
        "summary": run.summary.to_pylist(),
        "drift": run.drift.to_pylist(),
        "ranking": _ranking(document.choice) if document.choice else None,
        "answer": [
            {"model": model, **where._asdict(), "text": _answer(readings, where, model)}
            for where in run.conditions
            for model in readings.models
            if readings.questions
        ],
        "notes": [note.text for note in run.notes],
        "note_details": list(map(asdict, run.notes)),
        "benchmarks": [
            source._asdict() | {"credits": [credit.model_dump() for credit in source.credits]}
            for source in run.sources
        ],
        "scores": scores,
        "health": [
            cell._asdict()
            | {name: counts.count(name) for name in ("trials", *FLAWS)}
            | {"tasks": counts.intents["task"]["trials"] if "task" in counts.intents else 0}
            | {"unknown": dict(counts.errors)}
            for cell, counts in sorted(run.trial_counts.items())
        ],
        "comparisons": run.comparisons.to_pylist(),
        "flips": run.flips.filter(run.flips["flipped"]).to_pylist(),
        "agreement": list(map(asdict, run.agreements)),
        "judge_dependent": [
            {"extra_judge": judge, "with_main": vars(main), "with_extra": vars(extra)}
            for judge, main, extra in run.judge_dependent
        ],
    }


def _ranking(choice: Choice) -> dict[str, Any]:
    where = choice.where or Condition(None, None)
    places = [place._asdict() for place in choice.places]
    return {"ranked_by": choice.ranked_by, **where._asdict(), "variants": places}


def _answer(readings: Readings, where: Condition, model: str) -> str:
    """The headline of one model under one condition, with all that casts doubt on it."""
    run = readings.run
    own = [readings.at(where, model, metric) for metric in readings.questions]
    texts = [sentence(run, reading) for reading in own]
    for note in run.notes:
        if note.blocks and (not note.models or {model, run.baseline} & set(note.models)):
            texts.append(note.text)
    texts += (text for reading in own for text in doubts.about(run, reading))
    return " ".join(dict.fromkeys(texts))
