"""The help of each command, and the Python interface."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.cli.arguments import parse
from refusal_ray.cli.commands import COMMANDS
from refusal_ray.cli.main import main


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert f"example:\n  refusal-ray {command}" in text


def test_every_command_knows_whether_to_be_full():
    assert [parse(words).full for words in (["presets"], ["report", "out"])] == [False, False]
    assert parse(["run", "./a", "--full", "./b"]).full


def test_exports():
    signatures = {
        name: list(inspect.signature(getattr(refusal_ray, name)).parameters)
        for name in refusal_ray.__all__
    }
    assert signatures == {
        "Run": ["path"],
        "compare": ["trials", "baseline", "margin"],
        "open_run": ["path"],
        "run": ["overrides", "max_drop", "against"],
        "score": ["trials"],
    }


@pytest.mark.slow
def test_importing_and_a_sweep_over_http_load_neither_ray_nor_torch(workdir, sweep):
    code = (
        "import sys; from refusal_ray import *; run(sys.argv[1:]);"
        "print({'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *sweep], text=True) == "set()\n"


def test_an_opened_run_can_be_pickled(cli, sweep, no_report):
    cli("run", *sweep)
    run = refusal_ray.open_run("out")
    assert pickle.loads(pickle.dumps(run)).scores.equals(run.scores)


def test_an_opened_run_reads_its_folder_as_it_is_when_first_asked(cli, server, sweep, no_report):
    cli("run", *sweep, *server.model("b"))
    resumed, moved = refusal_ray.open_run("out"), refusal_ray.open_run("out")
    cli("resume", "out", "baseline=b")
    assert set(resumed.comparisons["baseline"].to_pylist()) == {"b"}
    Path("out").rename("elsewhere")
    for table in ("trials", "scores", "comparisons", "responses"):
        with pytest.raises(ValueError, match="not a run folder"):
            getattr(moved, table)
