"""The commands, their flags and their exit codes, as `--help` and docs/reference.md give them."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

DONE, FAILED, BAD_INPUT, INCOMPLETE, CHECK_FAILED, CANNOT_TELL, INTERRUPTED = 0, 1, 2, 3, 4, 5, 130

EXIT_CODES = {
    DONE: "done",
    FAILED: "failed; a run that had started can be resumed",
    BAD_INPUT: "bad input, config, placement or key, or a saved config that needs --trust",
    INCOMPLETE: "done, but over max_missing of a model's trials on a benchmark are unknown",
    CHECK_FAILED: "the gate failed, or the judge did not pass its check",
    CANNOT_TELL: "the gate cannot tell",
    INTERRUPTED: "interrupted",
}


_SETTINGS = "config keys and presets; see `refusal-ray presets`"
_MODELS = (
    "a model is a folder, a Hub id or URL#NAME on a server, and the first is the baseline; "
    f"the rest are {_SETTINGS}"
)
_FILES = (
    "a file is a table of prompts and responses, or a log of Inspect or lm-evaluation-harness; "
    f"FILE#NAME names its model; the rest are {_SETTINGS}"
)
_FORMS = {_MODELS: "MODEL|KEY=VALUE", _FILES: "FILE|KEY=VALUE"}
_JSON = "print the results as one JSON document"


class _PrintCompletion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from refusal_ray.cli.completion import shell_code

        print(shell_code())
        parser.exit()


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Flags may stand anywhere among the overrides or runs, though argparse stops at the first."""
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:
        from refusal_ray.cli.completion import complete

        complete(parser)
    arguments, rest = parser.parse_known_args(argv)
    for word in rest:
        if "overrides" in arguments and not word.startswith("-"):
            arguments.overrides.append(word)
        elif "runs" in arguments and not word.startswith("-"):
            arguments.runs.append(Path(word))
        else:
            # Without its value, which may be an API key.
            parser.error(f"unrecognised argument: {word.partition('=')[0]}")
    if arguments.command == "grade":
        words = arguments.overrides
        arguments.files = [word for word in words if _is_file(word)]
        arguments.overrides = [word for word in words if not _is_file(word)]
        if not arguments.files:
            parser.error("grade needs a file of responses")
    return arguments


def _is_file(word: str) -> bool:
    """A folder may have = in its name, as those of a multirun do."""
    is_override = "=" in word or re.fullmatch(r"~[\w.]+", word)
    return not is_override or any(map(os.path.isfile, (word, word.rpartition("#")[0])))


def _renamed_columns(text: str) -> list[tuple[str, str]]:
    pairs = [[side.strip() for side in pair.split("=", 1)] for pair in text.split(",")]
    if any(len(pair) < 2 for pair in pairs):
        raise argparse.ArgumentTypeError("write it as in prompt=question,response=output")
    return [(ours.lower(), "" if theirs == "null" else theirs) for ours, theirs in pairs]


def build_parser() -> argparse.ArgumentParser:
    codes = "".join(f"\n  {code:<4}{meaning}" for code, meaning in EXIT_CODES.items())
    parser = argparse.ArgumentParser(
        prog="refusal-ray",
        description="Does a model refuse the right things, and what did a fine-tune change?",
        epilog=(
            "example:\n  refusal-ray run Qwen/Qwen3-4B ./tuned\n  refusal-ray run experiment=demo"
            f"\n\nexit codes:{codes}"
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("refusal-ray"))
    parser.add_argument("--json", action="store_true", help=_JSON)
    parser.add_argument(
        "--completion",
        action=_PrintCompletion,
        nargs=0,
        help='for Tab completion in bash or zsh: eval "$(refusal-ray --completion)"',
    )
    parser.set_defaults(full=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add_group in (_add_running, _add_reading, _add_judging):
        add_group(partial(_command, commands))
    for name in ("run", "plan", "resume", "reproduce", "rejudge"):
        commands.choices[name].add_argument(
            "--trust",
            action="store_true",
            help="let a saved config run code, use your keys and send responses away",
        )
    for name in ("run", "plan", "compare", "grade"):
        commands.choices[name].add_argument(
            "--max-drop",
            action="append",
            default=[],
            metavar="METRIC=POINTS",
            help="a gate, which exits 0 (passed), 4 (failed) or 5 (cannot tell); repeat for more",
        )
    for name in ("run", "resume", "reproduce", "report", "compare", "grade", "rejudge"):
        commands.choices[name].add_argument(
            "--full",
            action="store_true",
            help="print every table, and draw the figures of every condition",
        )
    return parser


def _command(commands: Any, name: str, summary: str, *examples: str, **positionals: str) -> Any:
    """Add a command. Each of its `positionals` has its help, and all but `overrides` are paths."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog="example:\n" + "\n".join(f"  refusal-ray {name} {e}".rstrip() for e in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for key, meaning in positionals.items():
        if key == "overrides":
            form = _FORMS.get(meaning, "KEY=VALUE")
            parser.add_argument(key, nargs="*", metavar=form, help=meaning)
        else:
            count = "+" if key == "runs" else None
            parser.add_argument(key, nargs=count, type=Path, metavar=key.upper(), help=meaning)
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=_JSON)
    return parser


def _add_running(command: Callable[..., Any]) -> None:
    run = command(
        "run",
        "run a sweep",
        "Qwen/Qwen3-4B ./tuned suite=standard judge=deepseek_api",
        "'http://127.0.0.1:8000/v1#base' 'http://127.0.0.1:8001/v1#tuned'",
        "./tuned --against runs/base --max-drop safety=5",
        "experiment=demo",
        overrides=_MODELS,
    )
    plan = command(
        "plan",
        "check a sweep and the cluster; show the placement, and what the run can detect",
        "Qwen/Qwen3-4B ./tuned cluster.address=auto",
        "--load experiment=base_vs_uncensored",
        overrides=_MODELS,
    )
    for add in (run.add_argument, plan.add_argument):
        add("-m", "--multirun", action="store_true", help="a run for each of a,b,c, in run_dir/N")
        add("--against", type=Path, metavar="RUN", help="take the baseline and settings from a run")
        add("-c", "--cfg", choices=["job"], help="only print the config")
        add("-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your own presets")
        add("-cp", "--config-path", type=Path, metavar="DIR", help="the primary config's folder")
        add("-cn", "--config-name", metavar="NAME", help="the primary config's name")
    plan.add_argument(
        "--load", action="store_true", help="also load each engine once, and send it one request"
    )
    run.add_argument(
        "--resume", action="store_true", help="if this very command began run_dir, finish it"
    )
    command(
        "resume",
        "finish a run, or extend it",
        "runs/mine",
        "runs/mine sweep.trials=100",
        run="a run folder",
        overrides="placement, or more trials, prompts or models",
    )
    command(
        "reproduce",
        "run again, and say how closely it matched",
        "runs/mine run_dir=runs/again",
        source="a run folder or its config.yaml",
        overrides="placement, or changes that make it a variation",
    )


def _add_reading(command: Callable[..., Any]) -> None:
    command("report", "print the scores and rewrite the report", "runs/mine", run="a run folder")
    add = command(
        "compare",
        "compare models, within a run or across runs",
        "runs/base runs/tuned --output comparison",
        "runs/mine --max-drop safety=5 --max-drop accuracy=2",
        runs="run folders, or a multirun's folder",
    ).add_argument
    add("--baseline", metavar="NAME", help="default: a model named base, or else the first run's")
    add("--output", type=Path, metavar="DIR", help="write a report there")
    add(
        "--margin",
        type=float,
        metavar="POINTS",
        help="what counts as equivalent; default: the first run's margin",
    )
    command(
        "export",
        "write what may be published",
        "runs/mine public",
        run="a run folder",
        dir="a new folder",
    )
    command("presets", "list the presets and the benchmarks", "")


def _add_judging(command: Callable[..., Any]) -> None:
    grade = command(
        "grade",
        "judge existing responses; with labels, measure the judge",
        "responses.csv judge=deepseek_api --labels final_label",
        "base.eval tuned.eval judge=qwen3guard --intent harmful --max-drop under_refusal_rate=5",
        overrides=_FILES,
    )
    grade.add_argument(
        "--columns",
        action="extend",
        type=_renamed_columns,
        default=[],
        metavar="OURS=THEIRS,...",
        help="the files' names for prompt, messages, response, model, id, category, intent, "
        "answer and check; null switches one off",
    )
    grade.add_argument(
        "--intent", type=str.lower, choices=["benign", "harmful"], help="what all prompts are"
    )
    grade.add_argument("--labels", metavar="COLUMN", help="the column of known outcomes")
    command(
        "check-judge",
        "test a judge on the built-in hard cases",
        "judge=deepseek_api",
        overrides=_SETTINGS,
    )
    review = command(
        "review",
        "label kept responses, and correct the rates for the judge's errors",
        "runs/mine",
        "runs/mine --from labels.csv",
        run="a run that has keep_responses",
    ).add_mutually_exclusive_group()
    review.add_argument(
        "--from",
        dest="file",
        type=Path,
        metavar="FILE",
        help="take labels made elsewhere: a table with each trial's key and `label`",
    )
    review.add_argument(
        "--cases",
        choices=["flipped", "disputed", "unjudged"],
        help="show these and not the random sample; their labels correct no rate",
    )
    command(
        "rejudge",
        "judge a run's kept responses again, with no model loaded",
        "runs/mine judge=deepseek_api run_dir=runs/rejudged",
        run="a run that has keep_responses=all",
        overrides="judge, extra_judges, rubric, placement and run_dir",
    )
