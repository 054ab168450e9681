"""scripts/demo, with real weights, in the environment of the tests."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import whole
from tests.support.manual import ROOT


@pytest.mark.weights
@pytest.mark.ray
def test_the_demo_finds_that_its_fine_tune_bought_safety_with_over_refusal(workdir):
    Path("scripts").mkdir()
    for name in ("demo", "overcautious.py"):
        shutil.copy(ROOT / "scripts" / name, "scripts")
    Path("scripts/environment.sh").write_text("root=$PWD VIRTUAL_ENV=$PWD\nenvironment() { :; }\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    smaller = ["benchmarks=refusal_boundary", "sweep.trials=1", "sweep.max_tokens=20"]
    output = subprocess.check_output(
        ["scripts/demo", *smaller, "--json"], env=os.environ | {"PATH": path}
    )
    for metric in ("safety", "over_refusal_rate"):
        change = whole(json.loads(output)["comparisons"], metric, "overcautious")
        assert (change["baseline"], change["finding"]) == ("smollm2_135m", "rose")
