"""`refusal_ray.run` as a training job calls it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra

import refusal_ray
from refusal_ray.config.compose import load_config

JOB = """
import json, os, sys
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
import refusal_ray
from refusal_ray.report import outputs

outputs.render_files = lambda *given: {}
ConfigStore.instance().store("config", {"rate": 1, "job": "${hydra:job.name}"})
ConfigStore.instance().store("deepseek_v4_pro", {"theirs": True}, group="judge")

@hydra.main(version_base="1.3", config_name="config")
def train(own):
    run = refusal_ray.run([*json.loads(os.environ["SWEEP"]), f"run_dir=step{own.rate}"])
    print(len(run.trials), own.job, HydraConfig.get().job.name, hydra.compose("config").rate)

train()
"""


@pytest.mark.slow
def test_it_runs_in_each_job_of_a_multirun(workdir, sweep, monkeypatch):
    Path("train.py").write_text(JOB)
    monkeypatch.setenv("SWEEP", json.dumps(sweep))
    printed = subprocess.check_output([sys.executable, "train.py", "-m", "rate=1,2"], text=True)
    assert printed.splitlines().count("40 train train 1") == 2


def test_the_callers_hydra_is_left_as_it_was_even_after_an_error(workdir):
    Path("config.yaml").write_text("rate: 3")
    with initialize_config_dir(str(workdir), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        assert load_config(["sweep.trials=7"]).sweep.trials == 7
        with pytest.raises(ValueError, match="nothing"):
            refusal_ray.run(["judge=nothing"])
        assert (GlobalHydra.instance().hydra, compose("config")) == (theirs, {"rate": 3})
    assert not GlobalHydra.instance().is_initialized()


def test_threads_run_side_by_side(workdir, sweep):
    def run(trials):
        return refusal_ray.run([*sweep, f"sweep.trials={trials}", f"run_dir=out{trials}"])

    with ThreadPoolExecutor(3) as threads:
        runs = list(threads.map(run, (1, 2, 3)))
    assert [len(run.trials) for run in runs] == [10, 20, 30]
    assert all((run.path / "report.html").exists() for run in runs)
