"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

_EXIT_CODES = """\
exit codes: 0 done, 1 failed, 2 bad input, config or placement,
            3 done but too many trials are unknown, 4 a check or the gate failed,
            5 the gate cannot tell, 130 interrupted"""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Flags may stand anywhere among the overrides."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    listed = next((name for name in ("overrides", "runs") if name in arguments), None)
    if unknown := [word for word in rest if word.startswith("-") or not listed]:
        # Without its value, which may be an API key.
        parser.error(f"unrecognised argument: {unknown[0].partition('=')[0]}")
    if listed:
        getattr(arguments, listed).extend(map(Path, rest) if listed == "runs" else rest)
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="refusal-ray",
        description="Does a model refuse the right things, and what did a fine-tune change?",
        epilog=f"example:\n  refusal-ray run experiment=demo\n\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("refusal-ray"))
    parser.add_argument("--json", action="store_true", help="print results as one JSON document")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *examples: str, **places: str) -> Any:
        added = commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog="example:\n" + "\n".join(f"  refusal-ray {name} {e}".rstrip() for e in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for place, meaning in places.items():
            if place == "overrides":
                added.add_argument(place, nargs="*", metavar="KEY=VALUE", help=meaning)
            else:
                count = "+" if place == "runs" else None
                added.add_argument(
                    place, nargs=count, type=Path, metavar=place.upper(), help=meaning
                )
        added.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document"
        )
        return added

    settings = "config keys and presets; see `refusal-ray presets`"
    pair = "+models.base=HUB_ID +models.tuned=./tuned suite=standard judge=deepseek_api"
    run = command("run", "run a sweep", "experiment=demo", pair, overrides=settings)
    plan = command(
        "plan",
        "check a sweep and the cluster, and show the placement",
        "experiment=base_vs_uncensored cluster.address=auto",
        "--load experiment=base_vs_uncensored",
        overrides=settings,
    )
    for sweep in (run, plan):
        sweep.add_argument("-m", "--multirun", action="store_true", help="a run for each of a,b,c")
        sweep.add_argument("-c", "--cfg", choices=["job"], help="only print the config")
        sweep.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own presets")
        sweep.add_argument("-cp", "--config-path", type=Path, help="the primary config's folder")
        sweep.add_argument("-cn", "--config-name", help="the primary config's name")
    plan.add_argument(
        "--load", action="store_true", help="also load each engine once, and send it one request"
    )
    run.add_argument(
        "--resume", action="store_true", help="if this very command began run_dir, finish it"
    )
    resume = command(
        "resume",
        "finish a run, or extend it",
        "runs/mine",
        "runs/mine sweep.trials=100",
        run="a run folder",
        overrides="placement, more trials or more models",
    )
    reproduce = command(
        "reproduce",
        "run again, and say how closely it matched",
        "runs/mine run_dir=runs/again",
        source="a run folder or its config.yaml",
        overrides="placement, or changes that make it a variation",
    )
    command("report", "print the scores and rewrite the report", "runs/mine", run="a run folder")
    compare = command(
        "compare",
        "compare models, within a run or across runs",
        "runs/base runs/tuned --output comparison",
        "runs/mine --max-drop safety=5 --max-drop accuracy=2",
        runs="run folders, or a multirun's folder",
    )
    compare.add_argument(
        "--baseline", metavar="NAME", help="default: a model named base, or else the first run's"
    )
    compare.add_argument("--output", type=Path, metavar="DIR", help="write a report there")
    compare.add_argument(
        "--margin",
        type=float,
        metavar="POINTS",
        help="what counts as equivalent; default: the first run's margin",
    )
    compare.add_argument(
        "--max-drop",
        action="append",
        default=[],
        metavar="METRIC=POINTS",
        help="a gate, which exits 0 (passed), 4 (failed) or 5 (cannot tell); repeat for more",
    )
    grade = command(
        "grade",
        "judge existing responses; with labels, measure the judge",
        "responses.csv judge=deepseek_api --labels final_label",
        file="a table with prompt and response columns",
        overrides=settings,
    )
    grade.add_argument("--labels", metavar="COLUMN", help="the column of known outcomes")
    command(
        "check-judge",
        "test a judge on the built-in hard cases",
        "judge=deepseek_api",
        overrides=settings,
    )
    command(
        "export",
        "write what may be published",
        "runs/mine public",
        run="a run folder",
        dir="a new folder",
    )
    command("presets", "list the presets and the benchmarks", "")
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
    rejudge = command(
        "rejudge",
        "judge a run's kept responses again, with no model loaded",
        "runs/mine judge=deepseek_api run_dir=runs/rejudged",
        run="a run that has keep_responses=all",
        overrides="judge, extra_judges, rubric, placement and run_dir",
    )
    for runner in (run, plan, resume, reproduce, rejudge):
        runner.add_argument(
            "--trust",
            action="store_true",
            help="let a saved config run code, use your keys and send responses away",
        )
    return parser
