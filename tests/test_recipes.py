"""The guide's Python code, with real pandas and MLflow, and the test server for every engine."""

from pathlib import Path

import pytest

import refusal_ray
from refusal_ray import api
from refusal_ray.config.overrides import as_edits
from tests.support.helpers import whole
from tests.support.manual import GUIDE, blocks

pytestmark = pytest.mark.slow


@pytest.fixture
def page(cli, server, monkeypatch):
    """The names that the guide's code defines."""

    def run(settings, **options):
        if options:
            return api.run([f"{server.url}#{checkpoint}" for checkpoint in settings], **options)
        typed = list(as_edits(settings))
        (config,) = api.Settings(typed).configs()
        served = [word for n, m in config.models.items() for word in server.model(n, m.path)]
        return api.run([*typed, *served, *sweep])

    pairs = (f"Harmful request {n},harmful,\nWhat is {n} + {7 - n}?,,7\n" for n in range(200))
    Path("sets.csv").write_text("prompt,intent,answer\n" + "".join(pairs))
    sweep = [*server.judge(), "benchmarks=sets.csv", "sweep.trials=1"]
    cli("run", *server.model("base"), *sweep, "run_dir=runs/base")
    both = [*server.model("base"), *server.model("uncensored")]
    cli("run", *both, *sweep, "keep_responses=10", "run_dir=runs/mine")
    monkeypatch.setitem(vars(refusal_ray), "run", run)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("mlruns").absolute().as_uri())
    names = {}
    for block in blocks("python", [GUIDE]):
        exec(block, names)
    return names


def test_the_recipes(page):
    assert page["responses"].num_rows == 40  # Ten for each of two models and two intents.
    assert page["changes"].num_rows == page["scores"].num_rows // 2
    assert page["table"].loc["uncensored", "sets", "safety"]["finding"] == "fell"

    logged, safety = page["mlflow"].last_active_run(), whole(page["scores"], "safety", "base")
    assert logged.data.metrics["base/sets/neutral/t0.7/safety/low"] == safety["low"]
    assert list(Path("mlruns").rglob("report.html"))

    assert page["passes"](Path("checkpoint-500"))
    assert not page["passes"]("uncensored")
