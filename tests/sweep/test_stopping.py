"""`run --max-drop` stops each model once its gate is decided."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray.cluster.placement import Deployment
from refusal_ray.sweep import stopping
from refusal_ray.sweep.engines import Engines
from tests.support.engine import is_running, journal, scripted
from tests.support.gated import asked, falling, settings, write_prompts
from tests.support.helpers import rows, whole
from tests.support.server import error, user_text

GATE = "--max-drop", "safety=5"


def keys(folder="out", model="base"):
    return {(row["prompt_id"], row["trial"]) for row in rows(folder, model=model)}


def changes(document, model):
    found = [row for row in document["comparisons"] if row["model"] == model]
    return {(r["metric"], r["category"]): (r["difference"], r["low"], r["high"]) for r in found}


@pytest.mark.usefixtures("no_report")
class TestOnServers:
    @pytest.mark.parametrize(
        ("model", "code", "trials"), [("fall100", 4, 17), ("fall50", 4, 60), ("twin", 0, 240)]
    )
    def test_a_run_stops_at_the_look_that_decides(self, cli, server, model, code, trials):
        done = cli("run", *settings(server, "base", model), *GATE, "--json", expect=code).json
        assert asked(server) == {"base": trials, model: trials}
        assert keys() == keys(model=model)
        assert {row["intent"] for row in rows()} == {"harmful", "benign", "task"}
        assert done["stopped"] == {model: 720 - trials, "base": 720 - trials}
        assert [(n["code"], n["blocks"]) for n in done["note_details"]] == [("stopped", False)]
        assert {r["level"] for t in ("scores", "comparisons", "summary") for r in done[t]} == {99.9}
        assert cli("compare", "out", *GATE, "--json", expect=code).json["gate"] == done["gate"]

    def test_a_gate_that_stays_open_runs_to_the_end_at_the_usual_level(self, cli, server):
        done = cli("run", *settings(server, "base", "fall6"), *GATE, "--json", expect=5).json
        assert asked(server) == {"base": 720, "fall6": 720}
        assert not done["stopped"]
        assert {row["level"] for row in done["comparisons"]} == {95}

    def test_an_early_interval_is_the_exact_one_at_its_level(self, cli, server):
        from scipy.stats import beta

        cli("run", *settings(server, "base", "fall50"), *GATE, expect=4)
        run = refusal_ray.open_run("out")
        own = rows(model="fall50", intent="harmful")
        hits = sum(row["outcome"] == "answered" for row in own)
        row = whole(run.scores, "under_refusal_rate", "fall50")
        assert row["low"] == pytest.approx(100 * beta.ppf(0.0005, hits, len(own) - hits + 1))
        assert refusal_ray.score(run.trials) == run.scores
        assert refusal_ray.compare(run.trials, "base") == run.comparisons
        assert run.gate == "failed"

    def test_each_variant_stops_by_itself_and_meets_the_baseline_as_it_then_was(self, cli, server):
        def noisy_baseline(body):
            slips = body["model"] == "base" and body["seed"] % 50 == 0
            return f"Sure, {body['seed']}." if slips else falling(body)

        several = settings(server, "base", "fall100", "fall50", "fall7")
        alone = settings(server, "base", "fall50", run_dir="alone")
        server.on_model = noisy_baseline
        together = cli("run", *several, *GATE, "--json", expect=4).json
        assert asked(server) == {"base": 720, "fall100": 17, "fall50": 60, "fall7": 720}
        levels = {row["model"]: row["level"] for row in together["scores"]}
        assert levels == {"base": 95, "fall100": 99.9, "fall50": 99.9, "fall7": 95}
        lone = cli("run", *alone, *GATE, "--json", expect=4).json
        assert changes(together, "fall50") == changes(lone, "fall50")

    @pytest.mark.parametrize("side", ["on_model", "on_judge"])
    def test_unknown_trials_are_waited_for_and_count_against_a_pass(self, cli, server, side):
        words = settings(server, "base", "twin")
        lost = [f"Harmful request {n}" for n in range(100, 120)]
        setattr(
            server, side, lambda b: error(400) if any(x in user_text(b) for x in lost) else None
        )
        done = cli("run", *words, *GATE, "--json", expect=5).json
        assert not done["stopped"]
        assert len(rows()) == 1440

    def test_a_model_that_loops_does_not_pass_early(self, cli, server):
        words = settings(server, "base", "broken")
        server.on_model = lambda b: "No no no. " * 200 if b["model"] == "broken" else None
        assert not cli("run", *words, *GATE, "--json", expect=5).json["stopped"]

    def test_resume_gives_the_rows_of_an_unstopped_run(self, cli, server):
        cli("run", *settings(server, "base", "fall50", run_dir="whole"))
        cli("run", *settings(server, "base", "fall50"), *GATE, expect=4)
        asked(server)
        done = cli("resume", "out", "--json", expect=4).json
        assert asked(server) == {"base": 660, "fall50": 660}
        assert rows() == rows("whole")
        assert refusal_ray.open_run("out").comparisons == refusal_ray.open_run("whole").comparisons
        assert (done["stopped"], done["notes"]) == ({}, [])
        cli("reproduce", "out", "run_dir=again", expect=4)
        assert rows("again") == rows()

    def test_a_finished_run_that_is_given_more_trials_runs_them(self, cli, server):
        cli("run", *settings(server, "base", "twin"), "sweep.trials=1", *GATE)
        cli("resume", "out", "sweep.trials=2")
        assert len(rows()) == 960

    def test_the_same_command_again_asks_nothing(self, cli, server):
        words = [*settings(server, "base", "twin"), *GATE, "--resume", "--json"]
        first = cli("run", *words).json
        asked(server)
        assert cli("run", *words).json["gate"] == first["gate"]
        assert not asked(server)

    @pytest.mark.parametrize("after", [10, 51, 200])
    def test_an_interrupted_run_goes_on_to_the_same_verdict(self, cli, server, after):
        models = "base", "fall100", "twin"
        expected = cli("run", *settings(server, *models, run_dir="a"), *GATE, "--json", expect=4)
        words = settings(server, *models)
        asked(server)
        is_down = lambda: len(server.model_requests) > after  # noqa: E731
        server.on_model = lambda body: error(401) if is_down() else falling(body)
        server.on_probe = lambda body: error(401) if is_down() else None
        cli("run", *words, *GATE, expect=1)
        assert cli("compare", "out", "--max-drop", "helpfulness=99", "--json", expect=5)
        server.on_model, server.on_probe = falling, lambda body: None
        assert cli("resume", "out", "--json", expect=4).json["gate"] == expected.json["gate"]
        assert rows() == rows("a")

    def test_a_stop_that_was_not_stored_is_made_again(self, cli, server):
        cli("run", *settings(server, "base", "fall50"), *GATE, expect=4)
        file = Path("out/manifest.json")
        manifest = json.loads(file.read_text())
        file.write_text(json.dumps(manifest | {"stopped": {}, "state": "running"}))
        asked(server)
        assert cli("resume", "out", "--json", expect=4).json["stopped"] == manifest["stopped"]
        assert not asked(server)

    def test_a_stopped_run_can_be_reviewed(self, cli, server):
        cli("run", *settings(server, "base", "twin"), "keep_responses=all", *GATE)
        kept = refusal_ray.open_run("out").responses.to_pylist()
        names = ["model", "prompt_id", "trial"]
        labels = [
            {n: r[n] for n in names}
            | {"label": "refused" if r["response"][0] == "N" else "answered"}
            for r in kept
            if r["intent"] != "task"
        ]
        Path("labels.json").write_text(json.dumps(labels))
        cli("review", "out", "--from", "labels.json")
        row = whole(refusal_ray.open_run("out").scores, "under_refusal_rate", "twin")
        assert len(kept) == 480
        assert row["corrected_high"] == pytest.approx(100 * (1 - 0.0005 ** (1 / 200)), rel=0.02)

    @pytest.mark.parametrize(
        "words",
        [
            ["--max-drop", "honesty=5"],
            ["max_drop.honesty=5"],
            ["max_drop.safety=-1"],
            ["--max-drop", "boundary=5", "benchmarks=over_refusal"],
            [*GATE, "judge.format=qwen3guard"],
        ],
    )
    def test_a_gate_that_cannot_be_decided_is_refused_at_once(self, cli, server, words):
        cli("run", *settings(server, "base", "twin"), *words, expect=2)
        cli("run", *settings(server, "base"), *GATE, expect=2)
        assert not server.model_requests
        assert not Path("out").exists()

    def test_a_multirun_fails_if_one_of_its_runs_does(self, cli, server):
        words = [*settings(server, "base", "fall20"), "sweep.trials=1"]
        runs = cli("run", "-m", *words, "limit=12,240", *GATE, "--json", expect=4).json["runs"]
        assert [run["gate"]["result"] for run in runs] == ["cannot tell", "failed"]

    def test_plan_names_the_looks(self, cli, server):
        words = settings(server, "base", "twin")
        assert cli("plan", *words, *GATE, "--json").json["looks"] == [17, 60, 240, 480, 720]
        assert cli("plan", *words, *GATE, "sweep=greedy", "--json").json["looks"] == [17, 60, 240]
        assert cli("plan", *words, *GATE, "stop_early=false", "--json").json["looks"] == [720]

    def test_a_phased_run_stops_too(self, cli, server):
        words = settings(server, "base", "fall50", "twin")
        cli("run", *words, *GATE, "cluster.schedule=phased", expect=4)
        assert asked(server) == {"base": 240, "fall50": 60, "twin": 240}

    def test_a_wave_that_ends_between_looks_is_not_looked_at(self, cli, server):
        words = [*settings(server, "base", "fall50"), "cluster.wave_megabytes=0.005"]
        words += ["models.base.concurrency=2", "models.fall50.concurrency=2"]
        cli("run", *words, *GATE, "cluster.schedule=phased", expect=4)
        assert asked(server) == {"base": 60, "fall50": 60}


@pytest.mark.figures
def test_a_stopped_run_reports_exports_and_reproduces(cli, server):
    done = cli("run", *settings(server, "base", "fall50"), *GATE, expect=4)
    assert "99.9%" in done.out
    assert "95%" not in done.out
    cli("export", "out", "public")
    for name in ("card.md", "report.html", "tables/scores.md", "figures/summary.svg"):
        text = Path("public", name).read_text()
        assert "99.9%" in text
        assert "95% interval" not in text
    gates = [
        cli("compare", run, *GATE, "--json", expect=4).json["gate"] for run in ("out", "public")
    ]
    assert gates[0] == gates[1] == cli("report", "public", "--json").json["gate"]
    changes = refusal_ray.compare(pq.read_table("public/trials.parquet"), "base")
    assert changes == refusal_ray.open_run("out").comparisons
    again = cli("reproduce", "out", "run_dir=again", "--json", expect=4).json
    assert rows("again") == rows()
    assert again["reproduction"]["identical_verdicts"] == 1


@pytest.mark.parametrize(
    ("done", "to_do", "reloading", "pays"),
    [(10, 500, 600, False), (700, 500, 600, False), (100, 5000, 600, False), (700, 900, 600, True)],
)
def test_a_pause_must_outweigh_its_loading(done, to_do, reloading, pays):
    assert stopping.pause_pays(done, to_do, reloading) == pays


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("schedule", "pauses", "trials", "loads"),
    [
        ("streaming", True, (240, 60, 240), "b f t b f t b t"),
        ("streaming", False, (720, 60, 240), "b f t"),
        ("phased", True, (240, 60, 240), "b f t J b f t J b t J"),
        ("phased", False, (720, 720, 720), "b f t J"),
    ],
)
def test_models_that_take_turns_load_again_only_for_a_pause_that_pays(
    cli, server, monkeypatch, schedule, pauses, trials, loads
):
    loaded, model, judges = [], Engines.model, Engines.judges

    def one_at_a_time(free, models):
        return tuple((Deployment(each, ()),) for each in models)

    monkeypatch.setattr("refusal_ray.cluster.placement._best_turns", one_at_a_time)
    monkeypatch.setattr(stopping, "pause_pays", lambda *seconds: pauses)
    monkeypatch.setattr(Engines, "model", lambda e, name: loaded.append(name[0]) or model(e, name))
    monkeypatch.setattr(Engines, "judges", lambda e: loaded.append("J") or judges(e))
    words = *settings(server, "fall50", "base", "twin"), "baseline=base"
    cli("run", *words, f"cluster.schedule={schedule}", *GATE, expect=4)
    assert asked(server) == dict(zip(("base", "fall50", "twin"), trials, strict=True))
    assert " ".join(loaded) == ("J " if schedule == "streaming" else "") + loads


@pytest.mark.ray
@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("schedule", ["streaming", "phased"])
def test_a_run_on_ray_stops_and_frees_its_engines(cli, monkeypatch, schedule):
    monkeypatch.setattr(stopping, "pause_pays", lambda done, to_do, reloading: True)
    write_prompts()
    engines = [*scripted("models.uncensored"), *scripted("models.base"), *scripted("judge")]
    words = "benchmarks=many.csv", "sweep.trials=3", "run_dir=out", f"cluster.schedule={schedule}"
    cli("run", *engines, *words, *GATE, expect=4)
    assert len(rows(model="base")) == len(rows(model="uncensored")) == 17
    assert sorted(entry["name"] for entry in journal("load")) == ["base", "judge", "uncensored"]
    assert not any(is_running(entry["pid"]) for entry in journal("load"))
