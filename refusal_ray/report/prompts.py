"""The data behind the page's table of prompts, cut to a budget of bytes.

A run can hold far more prompts than a page should, so they are ranked in Arrow and only those that
might fit become Python objects.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from refusal_ray.report import wording
from refusal_ray.report.summary import Condition, Summary
from refusal_ray.schema import OUTCOMES
from refusal_ray.stats.by_prompt import by_prompt

PROMPT_CHARACTERS = 600
_REASON_CHARACTERS = 200
_UNIT = ["system_prompt", "temperature", "benchmark", "prompt_id"]
_MOST_ROWS = 30_000
_SHARE_FOR_NUMBERS = 0.55


def to_json(value: object) -> str:
    """Compact JSON that is safe inside a script element."""
    return str(htmlsafe_json_dumps(value, separators=(",", ":")))


def prompt_table(summary: Summary, conditions: Sequence[Condition], budget: int) -> dict[str, Any]:
    """The most telling prompts that fit. Their numbers come first, and reasons get what is left.

    `prompts` holds [benchmark, id, intent, category, text]. `units` holds [condition, prompt,
    results], with a result for each model that ran: [model, scored trials, answered or passed,
    score, unknown, cut off, flipped, reasons], and a reason is [outcome, trials, text].
    """
    table: dict[str, Any] = {"prompts": [], "units": [], "reasons": [], "total": 0, "explained": 0}
    if not conditions:
        return table
    flipped = {
        (*where, flip.benchmark, flip.prompt_id, model)
        for where in conditions
        for model in summary.variants
        for flip in summary.flips(where, model)
    }
    groups = by_prompt(summary.results.trials)
    ranked = _rank(groups, set(conditions), {key[:-1] for key in flipped})
    table["total"] = len(ranked)
    ranked = ranked[: max(1, _MOST_ROWS // len(summary.models))]
    rows = iter(groups.take([index for unit in ranked for index in unit]).to_pylist())

    models = {model: index for index, model in enumerate(summary.models)}
    prompts: dict[tuple[str, str], int] = {}
    kept, spent = [], 0
    for unit in ranked:
        members = sorted((next(rows) for _ in unit), key=lambda row: models[row["model"]])
        first = members[0]
        key = first["benchmark"], first["prompt_id"]
        text = wording.ends(summary.results.prompts.get(key, ""), PROMPT_CHARACTERS)
        prompt = [*key, first["intent"], first["category"], text]
        results = [_result(row, models[row["model"]], flipped) for row in members]
        where = conditions.index(Condition(first["system_prompt"], first["temperature"]))
        entry = [where, prompts.get(key, len(prompts)), results]
        cost = len(to_json(entry)) + (0 if key in prompts else len(to_json(prompt))) + 2
        if spent + cost > budget * _SHARE_FOR_NUMBERS:
            break
        spent += cost
        if key not in prompts:
            prompts[key] = len(prompts)
            table["prompts"].append(prompt)
        table["units"].append(entry)
        kept.append(members)
    _add_reasons(table, kept, summary.results.trials, budget - spent)
    return table


def _result(row: dict[str, Any], model: int, flipped: set[tuple[Any, ...]]) -> list[Any]:
    return [
        model,
        row["scored"],
        row["hits"],
        None if row["score"] is None else wording.number(row["score"]),
        row["trials"] - row["scored"],
        row["cut_off"],
        int(tuple(row[key] for key in (*_UNIT, "model")) in flipped),
        [],
    ]


def _add_reasons(
    table: dict[str, Any], kept: list[list[dict[str, Any]]], trials: pa.Table, budget: int
) -> None:
    """Give each outcome of each result the reason of its first trial."""
    column = trials["reason"]
    known: dict[str, int] = {}
    for (_, _, results), members in zip(table["units"], kept, strict=True):
        added = []
        for row in members:
            reasons = []
            for outcome, name in enumerate(OUTCOMES):
                if (first := row[f"first_{name}"]) is not None:
                    text = wording.ends(column[first].as_py() or "", _REASON_CHARACTERS)
                    budget -= 0 if text in known else len(to_json(text)) + 1
                    reasons.append([outcome, row[name], known.setdefault(text, len(known))])
            added.append(reasons)
        budget -= len(to_json(added))
        if budget < 0:
            break
        for result, reasons in zip(results, added, strict=True):
            result[-1] = reasons
        table["explained"] += 1
    used = [r[2] for _, _, results in table["units"] for result in results for r in result[-1]]
    table["reasons"] = list(known)[: max(used, default=-1) + 1]


def _rank(
    groups: pa.Table, conditions: set[Condition], flipped: set[tuple[Any, ...]]
) -> list[list[int]]:
    """Each prompt's rows of `groups`: flips first, then widest disagreement, then lowest score."""
    units = (
        groups.select([*_UNIT, "score"])
        .append_column("row", pa.array(np.arange(len(groups))))
        .group_by(_UNIT)
        .aggregate([("score", "min"), ("score", "max"), ("row", "list")])
    )
    spread = pc.subtract(units["score_max"], units["score_min"])
    units = units.append_column("spread", spread).sort_by(
        [("spread", "descending"), *((key, "ascending") for key in ("score_min", *_UNIT))]
    )
    keys = zip(*(units[key].to_pylist() for key in _UNIT), strict=True)
    pairs = zip(keys, units["row_list"].to_pylist(), strict=True)
    shown = [(key, rows) for key, rows in pairs if key[:2] in conditions]
    shown.sort(key=lambda unit: unit[0] not in flipped)
    return [rows for _, rows in shown]
