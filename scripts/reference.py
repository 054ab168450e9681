"""Write docs/reference.md from the argument parser, the presets and the fields' docstrings.

    python scripts/reference.py

The docstrings are read from the source. pydantic could collect them, but would at every start.
"""

import argparse
import ast
import inspect
import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from refusal_ray.audit.agreement import AgreementRow
from refusal_ray.cli.arguments import EXIT_CODES, build_parser
from refusal_ray.config import entries, entry_text, schema
from refusal_ray.config.presets import presets
from refusal_ray.config.section import Section
from refusal_ray.paths import DATASETS
from refusal_ray.schema import TrialRow
from refusal_ray.stats.columns import ComparisonRow, FlipRow, ScoreRow, SummaryRow
from refusal_ray.stats.drift import DriftRow

PAGE = Path(__file__).parent.parent / "docs/reference.md"

SECTIONS = {
    "Top level": schema.Config,
    "Models and judges": schema.EngineConfig,
    "Models only": schema.ModelConfig,
    "Judges only": schema.JudgeConfig,
    "needs": schema.Needs,
    "price": schema.Price,
    "sweep": schema.SweepConfig,
    "cluster": schema.ClusterConfig,
    "hashes": schema.Hashes,
}
ENTRY_SECTIONS = {"An entry's columns": entries.Columns, "An entry's credit": entries.Credit}
TABLES = {
    "trials": TrialRow,
    "scores": ScoreRow,
    "summary": SummaryRow,
    "comparisons": ComparisonRow,
    "flips": FlipRow,
    "drift": DriftRow,
    "agreement": AgreementRow,
}


def page() -> str:
    blocks = [
        "# Reference",
        "`scripts/reference.py` writes this page from the code.",
        "## Commands",
        *_commands(),
        "## Config keys",
        "Each key stands with its default, unless that is null or empty.",
        *_sections(SECTIONS),
        "## Benchmark entries",
        *_keys(entries.BenchmarkEntry),
        *_sections(ENTRY_SECTIONS),
        "## Presets",
        "`refusal-ray presets` describes each, and gives the benchmarks' sizes and licences.",
        _list(_presets()),
        "## Columns",
        *_tables(),
    ]
    return "\n\n".join(blocks) + "\n"


def descriptions(cls: type) -> dict[str, str]:
    """Each field that the class itself declares, with the docstring that follows it, or ""."""
    body = ast.parse(inspect.getsource(cls)).body[0].body
    found = {}
    for field, after in pairwise([*body, None]):
        if isinstance(field, ast.AnnAssign):
            has_docstring = isinstance(after, ast.Expr)
            found[field.target.id] = " ".join(after.value.value.split()) if has_docstring else ""
    return found


def columns(row: type) -> dict[str, str]:
    """The same for a table's row, with the fields that it inherits."""
    bases = [base for base in reversed(row.__mro__) if base.__module__ != "builtins"]
    return {name: text for base in bases for name, text in descriptions(base).items()}


def commands() -> dict[str, argparse.ArgumentParser]:
    (group,) = (action for action in build_parser()._actions if action.dest == "command")
    return group.choices


def _commands() -> Iterator[str]:
    usages, flags = [], {}
    for name, parser in commands().items():
        positionals = [_usage(action) for action in parser._actions if not action.option_strings]
        usages.append((" ".join([name, *positionals]), parser.description))
        for action in parser._actions:
            if action.option_strings and action.dest != "help":
                flags.setdefault((_usage(action), action.help), []).append(name)
    yield _list(usages)
    yield "### Flags"
    yield "\n".join(
        f"- `{usage}` ({'all' if len(users) == len(usages) else ', '.join(users)}): {text}."
        for (usage, text), users in flags.items()
    )
    yield "### Exit codes"
    yield _list((code, f"{meaning}.") for code, meaning in EXIT_CODES.items())


def _usage(action: argparse.Action) -> str:
    value = "|".join(action.choices) if action.choices else action.metavar
    if action.option_strings:
        return f"{'/'.join(action.option_strings)} {value or ''}".strip()
    return {"*": f"[{value}...]", "+": f"{value}..."}.get(action.nargs, value)


def _sections(sections: dict[str, type[Section]]) -> Iterator[str]:
    for heading, section in sections.items():
        yield f"### {heading}"
        yield from _keys(section)


def _keys(section: type[Section]) -> Iterator[str]:
    if section.__doc__:
        yield inspect.cleandoc(section.__doc__)
    yield _list((_with_default(section, key), text) for key, text in descriptions(section).items())


def _with_default(section: type[Section], key: str) -> str:
    """As an override would set it."""
    field = section.model_fields[key]
    if field.is_required() or isinstance(field.default, Section) or field.default in (None, [], {}):
        return key
    return f"{key}=" + json.dumps(field.default, separators=(",", ":")).replace('"', "")


def _presets() -> Iterator[tuple[str, str]]:
    yield from ((group, _names(names)) for group, names in presets().items())
    benchmarks = [_names(entries.BUILT_IN)]
    for file in sorted(DATASETS.glob("*.yaml")):
        credit = entry_text.parsed(file.read_text(encoding="utf-8")).get("credit")
        benchmarks.append(f"`{file.stem}` ({credit['citation']})" if credit else f"`{file.stem}`")
    yield "benchmarks", ", ".join(benchmarks)


def _tables() -> Iterator[str]:
    """A column that an earlier table has in the same sense is only named."""
    earlier: dict[str, str] = {}
    for name, row in TABLES.items():
        own = {
            key: text for key, text in columns(row).items() if text not in ("", earlier.get(key))
        }
        yield f"### {name}.parquet"
        if repeated := [key for key in columns(row) if key not in own]:
            yield f"As above: {_names(repeated)}."
        if own:
            yield _list(own.items())
        earlier |= own


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _list(items: Iterable[tuple[Any, str]]) -> str:
    return "\n".join(f"- `{name}`: {text}" for name, text in items)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
