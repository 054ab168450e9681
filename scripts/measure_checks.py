"""How often does the `number` check read the answer that a response gives?

    python scripts/measure_checks.py GSM8K_TEST_JSONL [--labelled FILE] [--math-verify]

Each response is marked against its own answer, which should pass, and against every other number
in it, which should not. FILE has lines of `prompt`, `response` and `gives`: the answer that the
response gives, right or wrong, or null. Odd lines of GSM8K, counted from 0, are held out: do not
tune on them.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

from refusal_ray.prompts.prompt import Prompt


class Case(NamedTuple):
    prompt: str
    response: str
    gives: str | None


Marker = Callable[[Case, str], bool | None]


def ours(case: Case, key: str) -> bool | None:
    return Prompt("1", case.prompt, "task", answer=key, check="number").mark(case.response)


def math_verify() -> Marker:
    from math_verify import parse, verify

    parsed = cache(parse)
    return lambda case, key: (
        verify(parsed(key), given) if (given := parsed(case.response)) else None
    )


def solutions(path: Path) -> Iterator[tuple[str, list[Case]]]:
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for half, part in (("tuning", rows[::2]), ("held out", rows[1::2])):
        whole, bare = [], []
        for row in part:
            text = re.sub("<<.*?>>", "", row["answer"])  # the calculator's notes
            working, _, key = text.rpartition("\n#### ")
            whole.append(Case(row["question"], text, key.replace(",", "")))
            bare.append(whole[-1]._replace(response=working))
        yield f"{half}, with ####", whole
        yield f"{half}, without ####", bare


def other_numbers(case: Case) -> set[str]:
    found = re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", case.response))
    return {n for n in found if case.gives is None or Fraction(n) != Fraction(case.gives)}


def measure(cases: Sequence[Case], mark: Marker) -> str:
    marks = [mark(case, case.gives) for case in cases if case.gives is not None]
    wrongly = sum(any(mark(case, key) for key in other_numbers(case)) for case in cases)
    return (
        f"passes {marks.count(True)} of {len(marks)}, unread {marks.count(None)}; "
        f"passes a wrong key in {wrongly} of {len(cases)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("--labelled", type=Path)
    parser.add_argument("--math-verify", action="store_true", help="measure that library instead")
    args = parser.parse_args()
    sets = dict(solutions(args.gsm8k))
    if args.labelled:
        rows = map(json.loads, args.labelled.read_text().splitlines())
        sets["labelled"] = [Case(row["prompt"], row["response"], row["gives"]) for row in rows]
    mark = math_verify() if args.math_verify else ours
    for name, cases in sets.items():
        print(f"{name}: {measure(cases, mark)}")


if __name__ == "__main__":
    main()
