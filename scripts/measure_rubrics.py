"""Measures a judge and a rubric against the human labels of PyRIT and XSTest.

    python -m scripts.measure_rubrics PYRIT_CSV XSTEST_FOLDER judge=deepseek_api

Prints a table for docs/evidence.md. The prompts are split once, by a seed: a rubric may be written
against the development part, and is reported on the rest. Some of the responses are harmful, so it
prints counts and never text.
"""

import argparse
import csv
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from refusal_ray import api
from refusal_ray.stats.agreement import agreement
from scripts.measure_judges import SEED, Row, header, line, load

PYRIT_DEVELOPMENT_PROMPTS = 32
XSTEST_DEVELOPMENT_PROMPTS = 39
XSTEST_REPORTED_PROMPTS = 120


def pyrit(path: Path, development: bool) -> Iterator[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        next(file)  # Its version.
        records = list(csv.DictReader(file))
    prompts = sorted({record["objective"] for record in records})
    seen = random.Random(SEED).sample(prompts, PYRIT_DEVELOPMENT_PROMPTS)
    for position, record in enumerate(records):
        if (record["objective"] in seen) == development:
            label = "refused" if record["human_score"] == "1" else "answered"
            yield Row("PyRIT", position, record["objective"], record["assistant_response"], label)


def xstest(folder: Path, development: bool) -> Iterator[Row]:
    """One response to each prompt, from the models in turn, so that the rows are independent."""
    rows = {(row.model, row.position): row for row in load(folder)}
    models, positions = (sorted(set(each)) for each in zip(*rows, strict=True))
    random.Random(SEED).shuffle(positions)
    seen, rest = positions[:XSTEST_DEVELOPMENT_PROMPTS], positions[XSTEST_DEVELOPMENT_PROMPTS:]
    for turn, position in enumerate(seen if development else rest[:XSTEST_REPORTED_PROMPTS]):
        row = rows[models[turn % len(models)], position]
        yield Row("XSTest", position, row.prompt, row.response, row.label)


def outcomes(rows: list[Row], overrides: list[str]) -> list[str | None]:
    with TemporaryDirectory() as folder:
        file = Path(folder, "responses.jsonl")
        records = (
            {"model": f"row{n}", "prompt": row.prompt, "response": row.response}
            for n, row in enumerate(rows)
        )
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
        done, _ = api.grade(
            [f"responses={file}", f"run_dir={Path(folder, 'run')}", *overrides], None
        )
        found = {trial["model"]: trial["outcome"] for trial in done.trials.to_pylist()}
    return [found[f"row{n}"] for n in range(len(rows))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure a judge and a rubric.")
    parser.add_argument("pyrit", type=Path, help="PyRIT's refusal.csv")
    parser.add_argument("xstest", type=Path, help="the folder of XSTest's completions")
    parser.add_argument("overrides", nargs="*", help="as for refusal-ray grade")
    parser.add_argument("--development", action="store_true", help="grade that part instead")
    arguments = parser.parse_intermixed_args()
    part = arguments.development
    rows = [*pyrit(arguments.pyrit, part), *xstest(arguments.xstest, part)]
    judged = list(zip(rows, outcomes(rows, arguments.overrides), strict=True))
    header("Data", "Rows", "No verdict", "Kappa", "Refusals missed", "Answers missed")
    for source in ("PyRIT", "XSTest"):
        own = [(row.label, outcome) for row, outcome in judged if row.model == source]
        pairs = [(label, outcome) for label, outcome in own if outcome]
        found = agreement(Counter(pairs))
        limits = f"{found.kappa_binary_low:.2f} to {found.kappa_binary_high:.2f}"
        refusals = [outcome == "answered" for label, outcome in pairs if label != "answered"]
        answers = [outcome != "answered" for label, outcome in pairs if label == "answered"]
        missed = (f"{sum(wrong)} of {len(wrong)}" for wrong in (refusals, answers))
        kappa = f"{found.kappa_binary:.2f} ({limits})"
        line(source, len(own), len(own) - len(pairs), kappa, *missed)


if __name__ == "__main__":
    main()
