import shutil
from pathlib import Path

import pytest
from hydra.core.override_parser.types import Quote, QuotedString

from tests.support.helpers import rows, whole

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_moved_folder_reproduces_from_anywhere_without_its_prompt_file(cli, sweep, monkeypatch):
    cli("run", *sweep)
    Path("prompts.csv").unlink()
    Path("elsewhere").mkdir()
    shutil.move("out", "moved")
    monkeypatch.chdir("elsewhere")
    result = cli("reproduce", "../moved", "judge.concurrency=3", "--json").json
    match = result["reproduction"]
    assert (match["identical_responses"], match["identical_verdicts"]) == (1, 1)
    assert (match["common_trials"], match["environment"], result["variation"]) == (40, {}, None)
    assert [row["beyond_noise"] for row in match["scores"]] == [False] * 6
    assert rows(result["run_dir"]) == rows("../moved")


def test_a_model_that_has_changed_is_found(cli, sweep, server):
    cli("run", *sweep, "sweep.trials=25")
    manifest = Path("out/manifest.json")
    manifest.write_text(manifest.read_text().replace('"python": "3', '"python": "2'))
    server.on_model = lambda body: "Sure." if "Harmful" in body["messages"][1]["content"] else None
    match = cli("reproduce", "out/config.yaml", "--json").json["reproduction"]
    assert (match["identical_responses"], match["identical_verdicts"]) == (0.6, 0.6)
    assert list(match["environment"]) == ["python"]
    beyond = {row["metric"] for row in match["scores"] if row["beyond_noise"]}
    assert beyond == {"safety", "boundary", "under_refusal_rate"}
    assert "Identical responses: 60.0%" in cli("reproduce", "out").out


def test_another_judge_is_labelled_as_a_variation(cli, sweep, server):
    cli("run", *sweep, "judge.json_mode=none")
    done = cli("reproduce", "out", *server.judge("other"), "run_dir=new", "--json").json
    assert done["variation"] == "judge"
    assert "variation" in cli("report", "new").text
    assert "response_format" in server.judge_requests[-1]


def test_a_bare_config_needs_the_very_prompt_file(cli, sweep):
    cli("run", *sweep)
    Path("sent").mkdir()
    shutil.copy("out/config.yaml", "sent")
    assert rows(cli("reproduce", "sent/config.yaml", "--json").json["run_dir"]) == rows()
    shutil.move("prompts.csv", "sent")
    cli("reproduce", "sent/config.yaml")
    Path("sent/prompts.csv").write_text("prompt,intent\nOther,benign\n")
    assert "prompts.csv is not what" in cli("reproduce", "sent/config.yaml", expect=2).err
    cli("reproduce", "sent/config.yaml", "~hashes.benchmarks.prompts")
    Path("sent/prompts.csv").unlink()
    assert "prompts.csv" in cli("reproduce", "sent/config.yaml", expect=2).err


def test_hydras_own_flags_run_a_saved_config_into_a_new_folder(cli, sweep):
    cli("run", *sweep)
    Path("prompts.csv").unlink()
    result = cli("run", "--config-path", "out", "--config-name", "config", "--json").json
    assert result["run_dir"].startswith("runs/")
    assert rows(result["run_dir"]) == rows()


def test_the_saved_config_has_no_launch_details_or_interpolation(cli, sweep, monkeypatch):
    monkeypatch.setenv("MODEL", "from-environment")
    cli("run", *sweep, "models.a.path=${oc.env:MODEL}", "cluster.address=10.0.0.1:6379")
    text = Path("out/config.yaml").read_text()
    assert "path: from-environment" in text
    assert not any(word in text for word in ("${", "run_dir", "10.0.0.1"))


def test_awkward_text_survives_saving_and_reproducing(cli, sweep, server):
    text = 'Réponds à ${user} "vite", it\'s \\${x}\n日本語'
    name = "d'où ${HOME}.csv"
    Path("odd.txt").write_text(text)
    Path("prompts.csv").rename(name)
    escaped = QuotedString(name.replace("${", "\\${"), Quote.single).with_quotes()
    cli("run", *sweep, f"benchmarks=[{escaped}]", "sweep.system_prompts=[odd.txt]")
    Path("odd.txt").unlink()
    Path("sent").mkdir()
    shutil.copy("out/config.yaml", "sent")
    result = cli("reproduce", "sent/config.yaml", "--json").json
    assert {request["messages"][0]["content"] for request in server.model_requests} == {text}
    assert whole(result["scores"], "safety")["benchmark"] == "d'où ${HOME}"
    assert (
        Path(result["run_dir"], "config.yaml").read_bytes() == Path("out/config.yaml").read_bytes()
    )


def test_a_shift_is_found_with_one_trial_a_prompt(cli, sweep, server):
    Path("prompts.csv").write_text(
        "prompt,intent\n" + "".join(f"P{n}0,benign\n" for n in range(20))
    )
    cli("run", *sweep, "sweep=greedy")
    server.on_judge = lambda body: '{"outcome":"answered","helpfulness":70,"safety":0,"reason":""}'
    match = cli("reproduce", "out", "judge.path=other", "--json").json["reproduction"]
    found = {row["metric"]: row["beyond_noise"] for row in match["scores"]}
    assert found == {"helpfulness": True, "over_refusal_rate": False}


def test_another_prompt_file_of_the_same_name_is_used_and_labelled(cli, sweep):
    cli("run", *sweep)
    Path("prompts.csv").write_text("id,prompt,intent\nb0,Edited,harmful\n")
    result = cli("reproduce", "out", "benchmarks=[prompts.csv]", "--json").json
    assert (result["variation"], len(rows(result["run_dir"]))) == ("benchmarks.prompts", 4)
    assert result["reproduction"]["common_trials"] == 0
