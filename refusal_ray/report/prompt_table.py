"""The data behind the page's table of prompts, cut to a budget of bytes.

A run can hold far more prompts than a page should, so they are ranked in Arrow and only those that
might fit become Python objects. A NamedTuple here is a list in JSON, which report.js unpacks in the
order of its fields.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from refusal_ray.results.run import Condition, Run
from refusal_ray.schema import OUTCOMES
from refusal_ray.stats.by_prompt import by_prompt
from refusal_ray.text import number, shortened

PROMPT_CHARACTERS = 600
_REASON_CHARACTERS = 200
_MOST_RESULTS = 30_000
_SHARE_FOR_NUMBERS = 0.55
_UNIT_KEY = ["system_prompt", "temperature", "benchmark", "prompt_id"]

Tally = dict[str, Any]
"""A row of `by_prompt`: one model on one prompt under one condition."""


class Prompt(NamedTuple):
    benchmark: str
    id: str
    intent: str
    category: str | None
    text: str


class Reason(NamedTuple):
    outcome: int
    """An index into `OUTCOMES`."""
    trials: int
    text: int
    """An index into the table's `reasons`."""


class Result(NamedTuple):
    model: int
    """An index into the run's models."""
    scored: int
    answered_or_passed: int
    score: str | None
    unknown: int
    cut_off: int
    flipped: int
    reasons: list[Reason]


class Unit(NamedTuple):
    """One prompt under one condition, each as an index, with a result for each model that ran."""

    condition: int
    prompt: int
    results: list[Result]


@dataclass
class PromptTable:
    prompts: list[Prompt] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    total: int = 0
    """How many units there would be without a budget."""
    explained: int = 0
    """How many of the first units have their reasons."""


def to_json(value: object) -> str:
    """Compact JSON that is safe inside a script element."""
    return str(htmlsafe_json_dumps(value, separators=(",", ":")))


def prompt_table(run: Run, conditions: Sequence[Condition], budget: int) -> PromptTable:
    """The most telling prompts that fit. Their numbers come first, and reasons get what is left."""
    table = PromptTable()
    if not conditions:
        return table
    flipped = {
        (*where, flip.benchmark, flip.prompt_id, model)
        for where in conditions
        for model in run.variants
        for flip in run.flipped(where, model) or []
    }
    table.total, ranked = _ranked(run, conditions, {key[:-1] for key in flipped})
    texts = {(b.name, p.id): p.shown for b in run.inputs.benchmarks for p in b.prompts}
    indices: dict[Prompt, int] = {}
    spent = 0
    for tallies in ranked:
        first = tallies[0]
        key = first["benchmark"], first["prompt_id"]
        text = shortened(texts.get(key, ""), PROMPT_CHARACTERS)
        prompt = Prompt(*key, first["intent"], first["category"], text)
        where = conditions.index(Condition(first["system_prompt"], first["temperature"]))
        results = [_result(run, tally, flipped) for tally in tallies]
        unit = Unit(where, indices.get(prompt, len(indices)), results)
        cost = len(to_json(unit)) + 2  # With the commas.
        if prompt not in indices:
            cost += len(to_json(prompt))
        if spent + cost > budget * _SHARE_FOR_NUMBERS:
            break
        spent += cost
        indices[prompt] = unit.prompt
        table.units.append(unit)
    table.prompts = list(indices)
    _add_reasons(table, ranked, run.compact_trials["reason"], budget - spent)
    return table


def _ranked(
    run: Run, conditions: Sequence[Condition], flipped: Collection[tuple[Any, ...]]
) -> tuple[int, list[list[Tally]]]:
    """The number of units, and the tallies of the most telling ones.

    Flipped prompts come first, then those on which the models differ most, then the lowest scores.
    """
    tallies = by_prompt(run.compact_trials)
    units = (
        tallies.select([*_UNIT_KEY, "score"])
        .append_column("row", pa.array(np.arange(len(tallies))))
        .group_by(_UNIT_KEY)
        .aggregate([("score", "min"), ("score", "max"), ("row", "list")])
    )
    units = units.append_column("spread", pc.subtract(units["score_max"], units["score_min"]))
    ascending = [(key, "ascending") for key in ("score_min", *_UNIT_KEY)]
    units = units.sort_by([("spread", "descending"), *ascending])
    keys = zip(*(units[key].to_pylist() for key in _UNIT_KEY), strict=True)
    rows_of = dict(zip(keys, units["row_list"].to_pylist(), strict=True))
    shown = sorted(
        (key for key in rows_of if key[:2] in conditions), key=lambda k: k not in flipped
    )
    best = [rows_of[key] for key in shown[: max(1, _MOST_RESULTS // len(run.models))]]
    taken = iter(tallies.take([row for rows in best for row in rows]).to_pylist())
    grouped = (islice(taken, len(rows)) for rows in best)
    return len(shown), [sorted(own, key=lambda t: run.models.index(t["model"])) for own in grouped]


def _result(run: Run, tally: Tally, flipped: Collection[tuple[Any, ...]]) -> Result:
    return Result(
        model=run.models.index(tally["model"]),
        scored=tally["scored"],
        answered_or_passed=tally["hits"],
        score=None if tally["score"] is None else number(tally["score"]),
        unknown=tally["trials"] - tally["scored"],
        cut_off=tally["cut_off"],
        flipped=int(tuple(tally[key] for key in (*_UNIT_KEY, "model")) in flipped),
        reasons=[],
    )


def _add_reasons(
    table: PromptTable, ranked: Sequence[list[Tally]], column: pa.ChunkedArray, budget: int
) -> None:
    """Give each outcome of each result the reason of its first trial, while the budget lasts."""
    indices: dict[str, int] = {}
    for unit, tallies in zip(table.units, ranked, strict=False):
        new_texts, reasons = [], []
        for tally in tallies:
            own = []
            for outcome, name in enumerate(OUTCOMES):
                if (row := tally[f"first_{name}"]) is not None:
                    text = shortened(column[row].as_py() or "", _REASON_CHARACTERS)
                    if text not in indices:
                        new_texts.append(text)
                    own.append(Reason(outcome, tally[name], indices.setdefault(text, len(indices))))
            reasons.append(own)
        budget -= len(to_json(reasons)) + sum(len(to_json(text)) + 1 for text in new_texts)
        if budget < 0:
            break
        for result, own in zip(unit.results, reasons, strict=True):
            result.reasons.extend(own)
        table.reasons += new_texts
        table.explained += 1
