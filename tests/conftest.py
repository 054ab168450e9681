import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pooch
import pytest

from refusal_ray.cli.main import main
from refusal_ray.cluster.isolation import LOOPBACK, QUIET
from refusal_ray.engines import openai_engine
from refusal_ray.store.vault import Vault
from tests.support.host import Host
from tests.support.server import Server
from tests.support.world import PROMPTS

# Before anything imports Ray or vLLM, which the modules above do not. A cluster's shell often sets
# their variables. Actors import the test engines from the checkout.
for name in [name for name in os.environ if name.startswith(("RAY_", "VLLM_", "REFUSAL_RAY_"))]:
    del os.environ[name]
os.environ.update(QUIET | LOOPBACK, PYTHONPATH=str(Path(__file__).parent.parent))
os.environ["REFUSAL_RAY_KEY"] = "not the user's own key"
assert not {"ray", "vllm"} & sys.modules.keys()

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """Stdout, whatever the line breaks."""
        return " ".join(self.out.split())


@pytest.fixture(autouse=True)
def settings_folder(tmp_path_factory, monkeypatch):
    """Each test is a new user, who has no key file and has typed no engine."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))


@pytest.fixture(autouse=True)
def keys_derived_once(monkeypatch):
    """Each command derives a run's key anew, which is slow on purpose."""
    known, derive = {}, Vault._derive

    def once(vault, secret):
        if (vault._salt, secret) not in known:
            known[vault._salt, secret] = derive(vault, secret)
        return known[vault._salt, secret]

    monkeypatch.setattr(Vault, "_derive", once)


@pytest.fixture
def cli(capsys, workdir, monkeypatch):
    """Runs the command line in this process. A slow machine adds no line about a slow step."""
    monkeypatch.setattr("refusal_ray.waiting._FIRST_SECONDS", 3600)

    def call(*words, expect=0):
        capsys.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *capsys.readouterr())
        assert outcome.code == expect, outcome.err
        return outcome

    return call


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.csv").write_text(PROMPTS)
    return tmp_path


@pytest.fixture
def delays(monkeypatch):
    """The waits that were chosen before retries, none of which is waited."""
    chosen, real = [], openai_engine._delay
    monkeypatch.setattr(openai_engine, "_delay", lambda *given: chosen.append(real(*given)) or 0)
    return chosen


@pytest.fixture
def server(delays):
    with Server() as running:
        yield running


@pytest.fixture
def host(workdir, monkeypatch):
    """It also stands for the Hub. Downloads are cached in ./cache."""
    running, retrieve = Host(), pooch.retrieve

    def from_this_host_only(url, *arguments, **options):
        assert url.startswith(running.url), "A test asked a real host."
        return retrieve(url, *arguments, **options)

    monkeypatch.setattr("pooch.retrieve", from_this_host_only)
    monkeypatch.setattr("pooch.os_cache", lambda name: workdir / "cache" / name)
    template = running.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": running.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
    for name, value in (settings | {"HF_HUB_CACHE": str(workdir / "cache/hub")}).items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    yield running
    running.stop()


@pytest.fixture
def sweep(server):
    """Overrides for 4 trials of 10 prompts, with model and judge on the test server."""
    return [
        *server.model("a"),
        *server.judge(),
        "benchmarks=[prompts.csv]",
        "sweep.trials=4",
        "run_dir=out",
    ]


@pytest.fixture
def no_report(monkeypatch):
    """The report takes much of a small run's time."""
    monkeypatch.setattr("refusal_ray.report.outputs.render_files", lambda *given: {})


@pytest.fixture(autouse=True)
def figures_on_request(request, monkeypatch):
    """Figures take a second or two a run, so only tests with the mark `figures` draw them."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("refusal_ray.report.figures.Figures.summary", lambda self: [])
        monkeypatch.setattr("refusal_ray.report.figures.Figures.at", lambda self, where: {})
