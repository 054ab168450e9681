"""For the files that start a `cluster` of their own."""

import pytest

from tests.support.engine import is_running, journal
from tests.support.helpers import rows, wait_for


@pytest.fixture
def base(cluster, workdir):
    yield [f"cluster.address={cluster.address}", "benchmarks=[prompts.csv]", "run_dir=out"]
    processes = [entry[key] for entry in journal("load") for key in ("pid", "child")]
    wait_for(lambda: not any(map(is_running, processes)))


@pytest.fixture
def calm(cli, server):
    """The table of an undisturbed run, from the same model and judge over HTTP."""

    def table(trials, *models):
        models = [word for name in models or "a" for word in server.model(name)]
        sweep = ["benchmarks=[prompts.csv]", f"sweep.trials={trials}", "run_dir=calm"]
        cli("run", *models, *server.judge(), *sweep)
        return rows("calm")

    return table
