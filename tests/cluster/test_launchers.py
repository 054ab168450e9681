"""The launchers, as far as they go without Slurm or Kubernetes."""

import re
import shlex
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from packaging.version import Version

from refusal_ray.config.compose import load_config
from tests.support.engine import is_running
from tests.support.helpers import rows, wait_for

FOLDER = Path(__file__).parents[2] / "scripts/cluster"
JOB = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())["spec"]


def test_the_ray_jobs_pods_meet_the_kubernetes_schema():
    cluster = JOB["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        assert kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    assert f"ray[default]=={cluster['rayVersion']}" in (FOLDER / "Dockerfile").read_text()


def test_the_image_has_the_nvcc_that_the_default_judge_needs():
    cuda = re.search(r"^FROM nvidia/cuda:([\d.]+)-devel", (FOLDER / "Dockerfile").read_text(), re.M)
    assert Version(cuda[1]) >= Version(load_config().judge.needs.nvcc)


def test_the_ray_jobs_entrypoint_is_a_valid_command(cli):
    config = cli(*shlex.split(JOB["entrypoint"])[1:], "--cfg", "job", "--json").json
    assert config["cluster"]["address"] == "auto"


def test_the_ray_jobs_key_outlives_its_pod():
    (head,) = JOB["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable for variable in head["env"]}
    assert "secretKeyRef" in variables["REFUSAL_RAY_KEY"]["valueFrom"]
    folder = Path(variables["XDG_CONFIG_HOME"]["value"])
    assert folder.is_relative_to(head["volumeMounts"][0]["mountPath"])


def test_a_submitted_job_gets_the_key_and_no_command_line_holds_it(workdir, monkeypatch):
    Path("ray").write_text('#!/bin/sh\necho "$@" >words\ncat "$6"\n')
    Path("ray").chmod(0o700)
    monkeypatch.setenv("PATH", str(workdir), prepend=":")
    monkeypatch.setenv("REFUSAL_RAY_KEY", key := 'a "b": \\ é')
    sent = subprocess.check_output([FOLDER / "submit", "http://127.0.0.1:1", "/run"])
    assert yaml.safe_load(sent) == {"env_vars": {"REFUSAL_RAY_KEY": key}}
    assert key not in Path("words").read_text()


@pytest.mark.slow
def test_the_launcher_for_an_existing_cluster_can_be_repeated(workdir, sweep, server):
    for _ in range(2):
        message = subprocess.check_output([FOLDER / "existing", "a run", *sweep[:-1]], text=True)
        pid = int(re.search(r"process (\d+)", message)[1])
        wait_for(lambda pid=pid: not is_running(pid))
    assert len(rows("a run")) == len(server.model_requests) == 40
    assert Path("a run/driver.log").read_text().count("Report:") == 2
