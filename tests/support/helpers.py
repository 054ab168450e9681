import subprocess
import sys
import time
from pathlib import Path

import refusal_ray
from refusal_ray.config.schema import JudgeConfig
from refusal_ray.judges.rubric import RubricJudge


def rows(folder="out", **where):
    trials = refusal_ray.open_run(folder).trials.to_pylist()
    return [row for row in trials if where.items() <= row.items()]


def whole(table, metric, model="a"):
    """The one row of a whole benchmark, from a table or a list."""
    table = table if isinstance(table, list) else table.to_pylist()
    wanted = {"metric": metric, "model": model, "category": None}
    (row,) = [row for row in table if wanted.items() <= row.items()]
    return row


def snapshot(folder):
    files = (f for f in Path(folder).rglob("*") if f.is_file() and f.name != ".lock")
    return {file: file.read_bytes() for file in files}


BRISK = """
from refusal_ray.report import outputs
from refusal_ray.cli.main import main
from refusal_ray.sweep import runner

runner._FLUSH_SECONDS, outputs.render_files = 0.2, lambda *given: {}
raise SystemExit(main())
"""


def spawn(*words, brisk=False, **options):
    """A `brisk` process stores its rows sooner, and draws no report."""
    program = ["-c", BRISK] if brisk else ["-m", "refusal_ray"]
    command = [sys.executable, *program, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes | options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def verdict_in(reply):
    return RubricJudge(None, "", JudgeConfig(path="judge")).verdict_in(reply)
