"""The help of each command, and the Python interface."""

import inspect
import subprocess
import sys

import pytest

import refusal_ray
from refusal_ray.cli.commands import COMMANDS
from refusal_ray.cli.main import main


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert f"example:\n  refusal-ray {command}" in text


def test_exports():
    signatures = {
        name: list(inspect.signature(getattr(refusal_ray, name)).parameters)
        for name in refusal_ray.__all__
    }
    assert signatures == {
        "Run": ["path"],
        "compare": ["trials", "baseline", "margin"],
        "open_run": ["path"],
        "run": ["overrides"],
        "score": ["trials"],
    }


@pytest.mark.slow
def test_importing_and_a_sweep_over_http_load_neither_ray_nor_torch(workdir, sweep):
    code = (
        "import sys; from refusal_ray import *; run(sys.argv[1:]);"
        "print({'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *sweep], text=True) == "set()\n"
