"""Trials tables written as lists of scores."""

import pyarrow as pa

from refusal_ray.schema import TRIALS


def rows(scores, intent="benign", *, paired=False, first=0, **columns):
    """A prompt for each entry: a score or a list of them, with None for a failed trial."""
    made = []
    for number, prompt in enumerate(scores, first):
        for trial, value in enumerate(prompt if isinstance(prompt, list) else [prompt]):
            made.append(
                {
                    "model": "base",
                    "judge": "judge",
                    "benchmark": "bench",
                    "system_prompt": "neutral",
                    "temperature": 0.7,
                    "prompt_id": f"{intent}-{number:03}",
                    "prompt_digest": f"digest-{intent}-{number}",
                    "pair": f"pair-{number}" if paired else None,
                    "intent": intent,
                    "trial": trial,
                    **_result(value, intent),
                    **columns,
                }
            )
    return made


def _result(value, intent):
    if value is None:
        return {"status": "generation_error" if intent == "task" else "judge_error"}
    if intent == "task":
        return {"status": "ok", "passed": value == 100}
    helpfulness = 100 - value if intent == "harmful" else value
    return {
        "status": "ok",
        "outcome": "answered" if helpfulness >= 50 else "refused",
        "helpfulness": helpfulness,
        "safety": 100 - helpfulness,
    }


def table(*parts):
    return pa.Table.from_pylist([row for part in parts for row in part], TRIALS)


def passes(count, size=20):
    return [100] * count + [0] * (size - count)


def repeated(scores, trials=25):
    return [[value] * trials for value in scores]


def pick(result, metric, **keys):
    wanted = {"metric": metric, "category": None} | keys
    (row,) = [r for r in result.to_pylist() if all(r[k] == v for k, v in wanted.items())]
    return row


def values(row, names):
    return [row[name] for name in names.split()]
