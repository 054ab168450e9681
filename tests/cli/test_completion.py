"""Tab completion, through the function that `--completion` gives a real bash."""

import shlex
import subprocess
import sys

import pytest

from refusal_ray import api

SCRIPT = """
refusal-ray() {{ {python} -m refusal_ray "$@"; }}
eval "$(refusal-ray --completion)"
COMP_LINE=$1 COMP_POINT=${{#1}} COMP_WORDBREAKS=' '
_python_argcomplete refusal-ray
printf '%s\\n' "${{COMPREPLY[@]}}"
"""


def completed(line):
    script = SCRIPT.format(python=shlex.quote(sys.executable))
    out = subprocess.check_output(["bash", "-c", script, "-", f"refusal-ray {line}"], text=True)
    return sorted(out.replace("\\", "").split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rep", ["report", "reproduce"]),
        ("run --fu", ["--full"]),
        ("run sui", ["suite="]),
        ("run ./a --json judge=deepseek_a", ["judge=deepseek_api"]),
        ("grade a.csv judge=dem", ["judge=demo"]),
        ("plan benchmarks=[xstest,har", ["benchmarks=[xstest,harmbench"]),
        ("run benchmarks=pro", ["benchmarks=prompts.csv"]),
        ("run ./ru", ["./runs/"]),
        ("run runs/lr=", ["runs/lr=1/"]),
        ("run run_dir=ru", ["run_dir=runs/"]),
        ("report ru", ["runs/"]),
    ],
)
def test_a_word_is_completed(workdir, line, words):
    (workdir / "runs/lr=1").mkdir(parents=True)
    assert completed(line) == words


def test_the_presets_are_those_that_are_listed(workdir):
    for group, names in api.presets().items():
        assert completed(f"run {group}=") == sorted(f"{group}={name}" for name in names)


def test_neither_completion_nor_help_loads_a_heavy_library():
    code = "import sys, refusal_ray.cli.main, refusal_ray.cli.completion; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "hydra", "numpy", "pyarrow", "yaml"} & set(loaded)
