"""A run's results as plain data, for --json."""

from dataclasses import asdict
from typing import Any

from refusal_ray.report.answer import all_answers
from refusal_ray.results.run import Run
from refusal_ray.stats.counts import FLAWS


def as_document(run: Run) -> dict[str, Any]:
    scores = run.scores.to_pylist()
    for row in scores:
        on_model = (note for note in run.notes if row["model"] in note.models)
        if warnings := [note.text for note in on_model if note.metric in (None, row["metric"])]:
            row["warnings"] = warnings
    return {
        "judge": run.judge,
        "baseline": run.baseline,
        "answer": [
            {"model": answer.model, **answer.where._asdict(), "text": " ".join(answer.paragraphs)}
            for answer in all_answers(run)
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
        "agreement": [agreement._asdict() for agreement in run.agreements],
        "judge_dependent": [
            {"extra_judge": judge, "with_main": vars(main), "with_extra": vars(extra)}
            for judge, main, extra in run.judge_dependent
        ],
    }
