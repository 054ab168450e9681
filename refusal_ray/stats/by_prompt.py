"""How each model did on each prompt, by the rule that makes the scores."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import CUT_OFF, OUTCOMES
from refusal_ray.stats.evidence import holds
from refusal_ray.stats.metrics import MEANS
from refusal_ray.stats.tallies import PROMPT_KEY, conform, plain

_KEYS = [*PROMPT_KEY, "intent", "category"]
_SLICE_ROWS = 65_536


def by_prompt(trials: pa.Table) -> pa.Table:
    """A row for each model on each prompt in each condition, with its `score`.

    It counts its `trials`, and those that were `scored`, `hits` (answered or passed) or `cut_off`,
    and those with each outcome. `first_refused` and its like give the row in `trials` of the first
    trial with that outcome.
    """
    starts = range(0, len(trials), _SLICE_ROWS)  # Slices keep the memory small.
    table = _grouped(pa.concat_tables(_grouped(_terms(trials, start)) for start in starts))
    for name in (f"first_{outcome}" for outcome in OUTCOMES):
        rows = pa.array(table[name].fill_null(0).to_numpy() % len(trials))
        found = pc.if_else(table[name].is_valid(), rows, None)
        table = table.drop_columns(name).append_column(name, found)
    scored = pc.if_else(pc.equal(table["scored"], 0), None, table["scored"].cast(pa.float64()))
    return table.append_column("score", pc.divide(table["total"], scored))


def _terms(whole: pa.Table, start: int) -> pa.Table:
    trials = whole.slice(start, _SLICE_ROWS)
    values = np.fmax.reduce([metric.values(trials) for metric in MEANS if not metric.is_rate])
    scored = ~np.isnan(values)
    terms = {
        "trials": np.ones(len(trials), np.int64),
        "scored": scored,
        "total": np.nan_to_num(values),
        "hits": scored & (holds(trials, "outcome", "answered") | holds(trials, "passed", True)),
        "cut_off": holds(trials, "finish_reason", *CUT_OFF),
    }
    # The least of these in a group is its first trial, and the remainder is that trial's row.
    order = (
        trials["trial"].to_numpy().astype(np.int64) * len(whole) + start + np.arange(len(trials))
    )
    for outcome in OUTCOMES:
        terms[outcome] = scored & holds(trials, "outcome", outcome)
        terms[f"first_{outcome}"] = pa.array(order, mask=~terms[outcome])
    return pa.table({name: conform(name, trials[name]) for name in _KEYS} | terms)


def _grouped(terms: pa.Table) -> pa.Table:
    names = [name for name in terms.column_names if name not in _KEYS]
    how = {name: "min" if name.startswith("first_") else "sum" for name in names}
    groups = terms.group_by(_KEYS).aggregate(list(how.items()))
    return plain(groups.rename_columns({f"{name}_{how[name]}": name for name in names}))
