"""Run by scripts/check-wheel, in an environment that holds the base install and nothing else."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import refusal_ray

assert "site-packages" in refusal_ray.__file__
assert find_spec("torch") is None

sys.path.append(str(Path(__file__).parent.parent))
from tests.support.server import Server  # noqa: E402


def command(*words):
    return subprocess.run(["refusal-ray", *words], capture_output=True, text=True)


with Server() as server:
    sweep = [*server.model("a"), *server.model("uncensored"), *server.judge(), "sweep=quick"]
    # The test server's judge reads only a response's first word, so it fails the check.
    for words, code in ((["run", *sweep, "run_dir=out"], 0), (["check-judge", *server.judge()], 4)):
        result = command(*words)
        assert result.returncode == code, result.stderr
assert refusal_ray.open_run("out").trials.num_rows == 2 * 90 * 3
assert Path("out/report.html").exists()

assert "benchmarks=xstest" in command("presets").stdout

demo = command("run", "experiment=demo")
assert (demo.returncode, 'pip install "refusal-ray[cpu]"' in demo.stderr) == (2, True), demo.stderr
print("The wheel works.")
