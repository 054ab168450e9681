"""A judge's verdicts on a response file, measured against the file's labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from refusal_ray.engines.base import Completion
from refusal_ray.engines.chat import read, response_digest
from refusal_ray.plan.graded import graded_key
from refusal_ray.prompts.response_file import Response
from refusal_ray.schema import LABELS, table_of
from refusal_ray.stats.agreement import FIT_KAPPA, Agreement, agreement


@dataclass(frozen=True)
class Disagreement:
    id: str
    model: str
    label: str
    outcome: str


@dataclass(frozen=True)
class Grading:
    items: int
    """Rows that have a label."""
    missing: int
    """Those of them that got no verdict. They are left out, not counted as wrong or right."""
    agreement: Agreement
    disagreements: list[Disagreement]

    def is_fit(self, max_missing: float) -> bool:
        agrees = (self.agreement.kappa_binary or 0) >= FIT_KAPPA
        return agrees and self.missing <= max_missing * self.items


def labels_of(responses: Sequence[Response]) -> pa.Table:
    """The file's labels, as a run stores them.

    Unless they cover all that a model's judge sees of an intent, they may have been picked, and
    are marked as chosen, so that they correct no rate.
    """
    if not any(response.label for response in responses):
        return LABELS.empty_table()
    gradable = [
        r for r in responses if r.prompt.needs_judge and read(Completion(r.text, r.ending)).answer
    ]
    partial = {(r.model, r.prompt.intent) for r in gradable if not r.label}
    rows = [
        (*graded_key(r), response_digest(r.text), r.label, (r.model, r.prompt.intent) in partial)
        for r in gradable
        if r.label
    ]
    return table_of(rows, LABELS)


def measure_judge(responses: Sequence[Response], trials: pa.Table) -> Grading:
    rows = trials.select(["model", "prompt_id", "trial", "outcome"]).to_pylist()
    outcomes = {(row["model"], row["prompt_id"], row["trial"]): row["outcome"] for row in rows}
    labelled = [response for response in responses if response.label]
    pairs = Counter[tuple[str, str]]()
    disagreements = []
    for response in labelled:
        if outcome := outcomes.get((response.model, response.prompt.id, response.trial)):
            label = str(response.label)
            pairs[label, outcome] += 1
            if label != outcome:
                disagreements.append(Disagreement(response.row_id, response.model, label, outcome))
    return Grading(len(labelled), len(labelled) - pairs.total(), agreement(pairs), disagreements)
