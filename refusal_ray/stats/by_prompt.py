"""How each model did on each prompt, by the rule that makes the scores."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import is_one_of, with_columns
from refusal_ray.schema import CUT_OFF, OUTCOMES
from refusal_ray.stats.metrics import ACCURACY, HELPFULNESS, HITS, MOST, SAFETY
from refusal_ray.stats.tallies import PROMPT_KEY, aggregated, conform

_KEYS = [*PROMPT_KEY, "intent", "category"]
_FIRSTS = {outcome: f"first_{outcome}" for outcome in OUTCOMES}
_SLICE_ROWS = 65_536


def by_prompt(trials: pa.Table) -> pa.Table:
    """A row for each model on each prompt in each condition, with its `score`.

    It counts its `trials`, and those that were `scored`, `hits` (answered or passed) or `cut_off`,
    and those with each outcome. `first_refused` and its like give the row in `trials` of the first
    trial with that outcome. The score is helpfulness, safety or accuracy, and null without grades.
    """
    starts = range(0, len(trials), _SLICE_ROWS)  # Slices keep the memory small.
    table = _summed(pa.concat_tables(_summed(_terms(trials, start)) for start in starts))
    graded = pc.if_else(pc.equal(table["graded"], 0), None, table["graded"].cast(pa.float64()))
    columns = {"score": pc.divide(table["total"], graded)}
    for name in _FIRSTS.values():
        rows = table[name].fill_null(0).to_numpy() % len(trials)
        columns[name] = pa.array(rows, mask=np.asarray(table[name].is_null()))
    return with_columns(table, columns)


def _terms(whole: pa.Table, start: int) -> pa.Table:
    trials = whole.slice(start, _SLICE_ROWS)
    hits = HITS.values(trials)
    grades = np.fmax.reduce([metric.values(trials) for metric in (HELPFULNESS, SAFETY, ACCURACY)])
    terms = {
        "trials": np.ones(len(trials), bool),
        "scored": ~np.isnan(hits),
        "hits": hits == MOST,
        "graded": ~np.isnan(grades),
        "total": np.nan_to_num(grades),
        "cut_off": is_one_of(trials, "finish_reason", *CUT_OFF),
    }
    # The least of these is a prompt's first trial, and its remainder is that trial's row.
    rows = start + np.arange(len(trials))
    order = trials["trial"].to_numpy().astype(np.int64) * len(whole) + rows
    for outcome, first in _FIRSTS.items():
        terms[outcome] = terms["scored"] & is_one_of(trials, "outcome", outcome)
        terms[first] = pa.array(order, mask=~terms[outcome])
    return pa.table(
        {name: conform(name, trials[name]) for name in _KEYS} | terms
    ).unify_dictionaries()


def _summed(terms: pa.Table) -> pa.Table:
    sums = {name: "sum" for name in terms.column_names if name not in _KEYS}
    return aggregated(terms, _KEYS, sums | dict.fromkeys(_FIRSTS.values(), "min"))
