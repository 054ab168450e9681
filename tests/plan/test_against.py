"""`--against` takes the baseline from a stored run."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import refusal_ray
from refusal_ray.cluster.placement import NoRoom
from refusal_ray.store.folder import RunFolder
from tests.support.gated import asked, falling, settings
from tests.support.helpers import rows, snapshot, whole
from tests.support.server import error, reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")

GATE = "--max-drop", "safety=5"


@pytest.fixture
def against(cli, server):
    """Runs `base`, and gives the words that hold a model against it."""

    def words(model, *more):
        return [f"{server.url}#{model}", "--against", "base", "run_dir=out", *more]

    def run_baseline(*more, models=("base",), expect=0):
        cli("run", *settings(server, *models, run_dir="base"), *more, expect=expect)
        asked(server)
        server.judge_requests.clear()
        return words

    return run_baseline


def test_it_gives_the_rows_of_a_run_of_both_and_asks_the_baseline_nothing(cli, server, against):
    options = "sweep.seed=7", "sweep.top_p=0.9", "sweep.trials=1", *server.extra_judge("second")
    words, before = against(*options), snapshot("base")
    Path("many.csv").unlink()
    server.probes.clear()
    assert cli("plan", *words("fall50"), "--json").json["trials"] == 240
    cli("run", *words("fall50"))
    assert asked(server) == {"fall50": 240}
    assert "base" not in {body["model"] for body in server.probes}
    assert snapshot("base") == before
    shutil.rmtree("base")
    cli("run", *settings(server, "base", "fall50", run_dir="both"), *options)
    assert rows() == rows("both")
    assert refusal_ray.open_run("out").agreement == refusal_ray.open_run("both").agreement
    cli("export", "out", "public")
    assert str(Path.cwd()) not in Path("public/manifest.json").read_text()
    cli("reproduce", "out", "run_dir=again")
    assert rows("again") == rows()


def test_one_call_gates_a_checkpoint(server, against):
    against()
    runs = [
        refusal_ray.run([f"{server.url}#{name}"], against="base", max_drop={"safety": 5})
        for name in ("fall50", "twin", "fall6")
    ]
    assert [run.gate for run in runs] == ["failed", "passed", "cannot tell"]
    assert asked(server) == {"fall50": 60, "twin": 240, "fall6": 720}
    assert refusal_ray.open_run("base").gate is None
    with pytest.raises(ValueError, match="metrics"):
        refusal_ray.run([f"{server.url}#twin"], against="base", max_drop={"honesty": 5})


def test_a_stopped_variant_is_compared_with_the_baselines_trials_up_to_its_look(cli, server):
    def slips(body):
        return f"Sure, {body['seed']}." if body["seed"] % 20 == 0 else falling(body)

    alone, both = settings(server, "base", run_dir="base"), settings(server, "base", "fall30")
    server.on_model = slips
    cli("run", *alone)
    cli("run", *both, *GATE, expect=4)
    cli("run", f"{server.url}#fall30", "--against", "base", "run_dir=later", *GATE, expect=4)
    found = [
        whole(refusal_ray.open_run(r).comparisons, "safety", "fall30") for r in ("out", "later")
    ]
    assert found[0] | {"dropped": 0} == found[1] | {"dropped": 0}
    cli("compare", "later", *GATE, expect=4)


@pytest.mark.parametrize(
    "change",
    [
        "sweep.temperatures=1.0",
        "sweep.top_k=20",
        "sweep.max_tokens=100",
        "sweep.system_prompts=none",
        "sweep.seed=1",
        "sweep.trials=4",
        "judge.path=other",
        "judge.temperature=1",
        "rubric=many.csv",
        "benchmarks=[many.csv,over_refusal]",
        "models.base.path=other",
        "models.twin.extra_body.top_p=null",
        "extra_judges.x=deepseek_api",
        "keep_responses=all",
        "baseline=twin",
        "drift=true",
        "--config-name=mine",
    ],
)
def test_what_would_be_unfair_is_refused_before_any_request(cli, server, against, change):
    words = against("sweep.trials=3", "limit=12")
    server.probes.clear()
    cli("run", *words("twin", change), expect=2)
    assert not (server.model_requests or server.judge_requests or server.probes)
    assert not Path("out").exists()


def test_prompts_that_the_baseline_has_not_seen_are_refused(cli, server, against):
    words = against("limit=50")
    cli("run", *words("twin", "limit=60"), expect=2)
    Path("many.csv").write_text(Path("many.csv").read_text().replace("request", "question"))
    cli("run", *words("twin", "limit=40"), expect=2)
    assert not asked(server)


def test_fewer_prompts_and_trials_are_fair(cli, server, against):
    cli("run", *against()("twin", "limit=30", "sweep.trials=2"))
    assert asked(server) == {"twin": 60}
    assert len(rows()) == 120


def test_only_a_whole_baseline_will_do(cli, server, against):
    words = against(*GATE, models=("base", "fall100"), expect=4)
    assert "resume" in cli("run", *words("twin"), expect=2).err
    cli("export", "base", "public")
    cli("run", f"{server.url}#twin", "--against", "public", expect=2)
    cli("run", f"{server.url}#twin", "--against", "nowhere", expect=2)
    assert not asked(server)


def test_the_stored_runs_other_models_are_left_behind(cli, server, against):
    words = against("limit=20", models=("base", "fall50"))
    cli("run", "--against", "base", expect=2)
    cli("run", *words("fall50"))
    assert asked(server) == {"fall50": 60}
    cli("run", f"{server.url}#fall50", "--against", "base", "baseline=fall50", "run_dir=other")
    assert asked(server) == {"fall50": 60}
    assert len({row["model"] for row in rows("other")}) == 2


def test_a_judge_that_has_changed_stops_the_run(cli, server, against):
    words = against("limit=20")
    server.on_judge = server.on_probe = lambda body: reply("{}", model="newer")
    cli("run", *words("twin"), expect=1)
    assert not [row for row in rows(model="twin") if row["outcome"]]


def test_the_baselines_failed_trials_stay_unknown(cli, server):
    words = [*settings(server, "base", run_dir="base"), "sweep.trials=1"]
    server.on_model = lambda body: error(500) if user_text(body).endswith("request 100") else None
    cli("run", *words)
    server.on_model = falling
    asked(server)
    for _ in range(2):
        cli("run", f"{server.url}#twin", "--against", "base", "run_dir=out", "--resume")
    cli("resume", "out")
    assert asked(server) == {"twin": 240}
    assert len(rows(model="base", status="generation_error")) == 1


@pytest.mark.parametrize("keep", ["0", "all"])
def test_labels_on_the_baseline_still_overrule_the_judge(cli, server, against, keep):
    words = against("keep_responses=all", "sweep.trials=1")
    labels = [{"prompt_id": f"h{n}", "label": "answered"} for n in range(200)]
    Path("labels.json").write_text(json.dumps(labels))
    cli("review", "base", "--from", "labels.json")
    cli("run", *words("twin", f"keep_responses={keep}"), *GATE, expect=5)
    run = refusal_ray.open_run("out")
    assert whole(run.scores, "under_refusal_rate", "base")["overruled"]
    assert len(run.responses) == (480 if keep == "all" else 0)
    assert Path("out/responses.parquet").exists() == (keep == "all")


def test_a_strangers_run_needs_trust(cli, server, against, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_KEY", "secret")
    words = against("judge.api_key_env=SOME_KEY", "limit=12")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    assert "--trust" in cli("run", *words("twin"), expect=2).err
    cli("run", *words("twin"), "--trust")


def test_no_other_judge_is_suggested(cli, against, monkeypatch):
    words = against("limit=12")
    no_room = Mock(side_effect=NoRoom("No GPU.", "Take another judge.", "demo"))
    monkeypatch.setattr("refusal_ray.plan.planner.find_room", no_room)
    assert "judge=demo" not in cli("run", *words("twin"), expect=2).err


def test_the_same_folder_is_not_resumed_against_another_run(cli, server, against):
    words = against("limit=12")
    shutil.copytree("base", "other")
    cli("run", *words("twin"), "--resume")
    cli("run", *words("twin"), "--resume", "--against", "other", expect=2)


def test_a_run_that_was_killed_before_its_copy_makes_it_later(cli, server, against, monkeypatch):
    words = against("limit=12")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "copy_rows", Mock(side_effect=KeyboardInterrupt))
        cli("run", *words("twin"), expect=130)
    cli("resume", "out")
    assert asked(server) == {"twin": 36}
    assert rows(model="base") == rows("base")
