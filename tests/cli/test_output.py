import json
import os

import pytest
import yaml

from refusal_ray import score
from refusal_ray.cli.output import Output
from tests.support.helpers import spawn, wait_for


@pytest.mark.slow
def test_output_in_a_pipe_is_plain_and_80_columns_wide(workdir, sweep, server):
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "FORCE_COLOR")}
    out, log = spawn("run", *sweep, *server.model("uncensored"), env=environment).communicate()
    assert max(map(len, out.splitlines())) <= 80
    assert not set(out + log) & {"\x1b", "\r"}
    assert "80/80 trials" in log
    assert "Judge: judge." in out


def test_json_is_the_only_thing_on_stdout_wherever_the_flag_stands(cli, sweep, no_report):
    assert json.loads(cli("--json", "run", *sweep).out)["state"] == "finished"
    assert cli("plan", sweep[0], "--json", *sweep[1:], "run_dir=new").json["trials"] == 40


def test_cfg_prints_the_config_and_runs_nothing(cli, workdir):
    config = yaml.safe_load(cli("run", "experiment=demo", "--cfg", "job").out)
    assert list(config["models"]) == ["smollm2_135m", "overcautious"]
    assert not (workdir / "runs").exists()


def test_a_missing_model_gets_one_message(cli):
    result = cli("run", expect=2)
    assert result.err.startswith("error: No model is set.")
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_a_missing_extra_is_named_with_its_command(cli, server, monkeypatch):
    monkeypatch.setattr("refusal_ray.plan.preflight.find_spec", lambda name: None)
    assert (
        'pip install "refusal-ray[cpu]"'
        in cli("run", *server.model("a"), "judge=demo", expect=2).err
    )


def test_presets_are_listed(cli):
    assert "judge=deepseek_api" in cli("presets").out


def test_what_a_library_prints_goes_to_stderr(cli, sweep, server, no_report):
    server.on_model = lambda body: print("A node has died.")
    result = cli("run", *sweep, "--json")
    assert result.json["state"] == "finished"
    assert "A node has died." in result.err


def test_a_slow_step_says_what_it_is_doing(cli, sweep, no_report, monkeypatch, caplog):
    def slow_score(trials):
        wait_for(lambda: "Computing scores" in caplog.text)
        return score(trials)

    monkeypatch.setattr("refusal_ray.waiting._FIRST_SECONDS", 0)
    monkeypatch.setattr("refusal_ray.results.run.score", slow_score)
    assert "Computing scores and comparisons, " in cli("run", *sweep).err


def test_a_long_line_is_wrapped_with_an_indent_and_a_path_stays_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    path = "/a-long/path" * 3
    Output(is_json=False, full=False).say(f"  one two three four five {path} six", "")
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["  one two three four", "    five", f"    {path}", "    six", ""]
