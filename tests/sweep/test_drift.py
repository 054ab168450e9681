"""Drift through the commands, with real tiny models. The engines run in this process."""

import asyncio
import csv
import json
import shutil
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray.cluster.host import create_engine
from refusal_ray.cluster.placement import Node
from refusal_ray.engines.base import RequestFailed
from refusal_ray.store import logprobs
from tests.support import tiny
from tests.support.helpers import snapshot
from tests.support.trials import codes
from tests.support.weights import edited, exact_drift

pytestmark = [pytest.mark.weights, pytest.mark.filterwarnings("ignore::UserWarning")]

TEXTS = [(prompt, f"Zanzibar quokka, to {prompt[::-1]}") for prompt in tiny.PROMPTS]
ALONE = ["drift=texts.csv", "benchmarks=[]"]
BRIEF = ["benchmarks=prompts.csv", "sweep.trials=1", "sweep.max_tokens=4", "max_missing=1"]


@pytest.fixture(autouse=True)
def loads(workdir, monkeypatch):
    """The names of the models, as each is loaded. One named `broken` fails its third text."""
    names = []

    @asynccontextmanager
    async def in_this_process(settings, replicas, check, spares):
        engine = create_engine(settings.config, settings.date)
        check(await engine.load())
        names.append(name := settings.key.removeprefix("models."))
        engine.slots, engine.workers, engine.ready = 8, lambda: 8, asyncio.Event()
        read, texts = engine.read, iter(range(1000))

        async def read_or_fail(passage):
            if name == "broken" and next(texts) == 2 and names.count(name) == 1:
                raise RequestFailed("aborted")
            return await read(passage)

        engine.read = read_or_fail
        yield engine

    monkeypatch.setattr("refusal_ray.sweep.engines.pooled", in_this_process)
    monkeypatch.setattr("refusal_ray.cluster.session.connected", nullcontext)
    monkeypatch.setattr("refusal_ray.cluster.session.private_node", lambda address: None)
    monkeypatch.setattr("refusal_ray.cluster.session.survey", lambda: [Node("n", 0, 0)])
    write_texts(TEXTS)
    model("base")
    return names


def write_texts(texts, file="texts.csv", header=("prompt", "response"), **dialect):
    with Path(file).open("w", newline="") as stream:
        csv.writer(stream, **dialect).writerows([header, *texts])


def model(name, stretch=1.0):
    """The base, with one matrix stretched."""
    folder = tiny.model(name, rows=300)
    return edited(folder, lambda t: t["model.layers.0.mlp.down_proj.weight"].mul_(stretch))


def named(*names, engine="transformers"):
    return [f"models.{name}={{path:./{name},engine:{engine}}}" for name in names]


def drift_in(document):
    return {row["model"]: row["kl"] for row in document["drift"]}


def test_drift_runs_alone_equals_the_exact_kl_and_ranks_the_variants(cli, loads):
    folders = [model("much", 2), tiny.adapter("adapter", Path("base").absolute(), lora_alpha=1)]
    folders += [model("little", 1.1), model("copy")]
    names = [folder.name for folder in folders]
    result = cli("run", *named("base", *names), *ALONE, "run_dir=out", "--json").json
    exact = dict(zip(names, exact_drift("base", folders, TEXTS), strict=True))
    for row in result["drift"]:
        own = exact[row["model"]]
        expected = [*own.mean(axis=0), np.median(own[:, 0])]
        assert [row["kl"], row["first_token"], row["median"]] == pytest.approx(expected, 0.02, 1e-6)
        assert (row["baseline"], row["prompts"]) == ("base", len(TEXTS))
    ranked = [place["model"] for place in result["ranking"]["variants"]]
    assert ranked == sorted(names, key=lambda name: exact[name][:, 0].mean())
    assert loads == ["base", *names]
    assert pq.read_table("out/drift.parquet").to_pylist() == result["drift"]
    assert refusal_ray.open_run("out").drift.to_pylist() == result["drift"]
    assert f"{drift_in(result)['much']:.3f}" in Path("out/card.md").read_text()


def test_a_stored_baseline_does_not_read_again(cli, loads):
    model("tuned", 2)
    both = cli("run", *named("base", "tuned"), *ALONE, "run_dir=out", "--json").json
    loads.clear()
    shutil.rmtree("base")
    later = cli("run", *named("tuned"), "--against", "out", "run_dir=later", "--json").json
    assert (later["drift"], loads) == (both["drift"], ["tuned"])
    write_texts(TEXTS[1:], "others.csv")
    cli("run", *named("tuned"), "--against", "out", "drift=others.csv", expect=2)


def test_a_model_that_stops_early_has_its_drift(cli, server, monkeypatch):
    monkeypatch.setattr("refusal_ray.sweep.stopping.decided_early", lambda path, names: names)
    monkeypatch.setattr("refusal_ray.sweep.stopping.pause_pays", lambda *seconds: True)
    model("tuned", 2)
    words = *named("base", "tuned"), *server.judge(), *BRIEF, "drift=texts.csv", "--json"
    words += "benchmarks=over_refusal", "sweep.trials=2", "--max-drop=helpfulness=1"
    done = cli("run", *words, expect=5).json
    assert (done["stopped"], len(done["drift"])) == ({"base": 30, "tuned": 30}, 1)


def test_drift_needs_no_load_of_its_own_and_follows_a_new_judge(cli, server, loads):
    model("tuned", 2)
    words = *named("base", "tuned"), *server.judge(), *BRIEF, "keep_responses=all", "--json"
    both = cli("run", *words, "drift=texts.csv", "run_dir=out").json
    assert (loads, len(both["drift"])) == (["base", "tuned"], 1)
    assert cli("rejudge", "out", "run_dir=again", "--json").json["drift"] == both["drift"]
    without = cli("run", *words, "run_dir=later").json
    assert (without["drift"], without["scores"]) == ([], both["scores"])
    assert "no_drift" in codes(cli("compare", "out", "later", "--json").json)
    added = cli("resume", "later", "drift=texts.csv", "--json").json
    assert (added["drift"], added["scores"]) == (both["drift"], both["scores"])
    cli("run", *named("tuned"), *ALONE, "run_dir=alone")
    for order in (["out", "alone"], ["alone", "out", "--baseline=base"]):
        mixed = cli("compare", *order, "--json", "--output=mixed").json
        assert (list(drift_in(mixed).values()), mixed["scores"]) == (
            [both["drift"][0]["kl"]] * 2,
            [],
        )


def test_a_run_that_was_judged_again_takes_over_what_its_origin_has_read_since(cli, server):
    model("broken", 2)
    words = *named("base", "broken"), *server.judge(), *BRIEF, "keep_responses=all"
    cli("run", *words, "drift=texts.csv", "run_dir=out", expect=3)
    cli("rejudge", "out", "run_dir=again", expect=3)
    assert (
        cli("resume", "out", "--json").json["drift"]
        == cli("resume", "again", "--json").json["drift"]
    )


def test_drift_can_be_dropped_until_a_model_has_read(cli, server):
    cli("run", *named("base"), *server.judge(), *BRIEF, "run_dir=out")
    model("base", 2)
    assert "changed" in cli("resume", "out", "drift=texts.csv", expect=1).err
    cli("resume", "out", "drift=false")
    model("base")
    cli("resume", "out", "drift=texts.csv")
    cli("resume", "out", "drift=false", expect=2)


def test_a_model_that_fails_a_text_gets_no_figure_until_it_is_resumed(cli, loads):
    model("broken", 2), model("same", 2), model("later", 2)
    words = *named("base", "broken", "same"), *ALONE, "run_dir=out", "--json"
    first = cli("run", *words, expect=3).json
    assert (list(drift_in(first)), "no_drift" in codes(first)) == (["same"], True)
    found = drift_in(cli("resume", "out", *named("later"), "--json").json)
    assert found == dict.fromkeys(["broken", "same", "later"], drift_in(first)["same"])
    assert loads[3:] == ["broken", "later"]


def test_a_run_goes_on_and_is_reproduced_only_with_its_texts_and_tokens(cli):
    model("tuned", 2)
    (model("chatty") / "chat_template.jinja").write_text("Hark! " + tiny.TEMPLATE)
    (kl,) = drift_in(
        cli("run", *named("base", "tuned"), *ALONE, "run_dir=out", "--json").json
    ).values()
    again = cli("reproduce", "out", "run_dir=again", "--json").json
    assert again["reproduction"]["drift"] == {"tuned": [kl, kl]}
    before = snapshot("out")
    assert "same tokens" in cli("resume", "out", *named("chatty"), expect=2).err
    cli("resume", "out", "drift=true", expect=2)
    write_texts(TEXTS[1:])
    assert "hash" in cli("resume", "out", expect=2).err
    assert "hash" in cli("reproduce", "out", expect=2).err
    assert snapshot("out") == before


def test_runs_compare_if_they_read_the_same_texts_however_those_were_saved(cli):
    model("tuned", 2)
    together = cli("run", *named("base", "tuned"), *ALONE, "run_dir=both", "--json").json
    untidy = [(*text, "1", "harmless") if text else () for text in (*TEXTS[::-1], (), TEXTS[0])]
    write_texts(untidy, "untidy.csv", ("Prompt", " Completion", "id", "intent"), delimiter=";")
    write_texts([*TEXTS[1:], (TEXTS[0][0], "Another answer.")], "other.csv")
    for folder, name, file in (
        ("a", "base", "texts"),
        ("b", "tuned", "untidy"),
        ("c", "tuned", "other"),
    ):
        cli("run", *named(name), f"drift={file}.csv", "benchmarks=[]", f"run_dir={folder}")
    assert cli("compare", "a", "b", "--json", "--output=ab").json["drift"] == together["drift"]
    (turned,) = cli("compare", "a", "b", "--baseline=tuned", "--json").json["drift"]
    exact = exact_drift("tuned", ["base"], TEXTS)[0][:, 0].mean()
    assert (turned["model"], turned["kl"]) == ("base", pytest.approx(exact, 0.02))
    assert "other tokens" in cli("compare", "a", "c", expect=2).err
    assert list(drift_in(cli("compare", "a", "b", "c", "--json").json)) == ["tuned@b"]
    cli("compare", "a", "b", "--max-drop=safety=5", expect=2)


def test_a_users_texts_reach_neither_the_run_nor_its_export(cli, workdir):
    model("tuned", 2)
    done = cli("run", *named("base", "tuned"), *ALONE, "run_dir=out", "--json")
    cli("export", "out", "public")
    stored = snapshot("out") | snapshot("public") | {"log": (done.out + done.err).encode()}
    assert not [file for file, content in stored.items() if b"quokka" in content]
    assert not [f for f, content in snapshot("public").items() if str(workdir).encode() in content]
    # Every answer begins alike, and has an "a" at positions 1 and 6.
    tags = np.array(
        [row.tokens[:8, 0] for row in logprobs.read(logprobs.file_of(Path("out"), "base"))]
    )
    assert len(np.unique(tags)) == tags.size
    assert not Path("public", logprobs.FOLDER).exists()
    assert cli("report", "public", "--json").json["drift"] == done.json["drift"]
    (row,) = csv.DictReader(Path("public/drift.csv").read_text("utf-8-sig").splitlines())
    assert float(row["kl"]) == drift_in(done.json)["tuned"]


def test_an_export_of_the_built_in_texts_is_a_baseline_for_other_peoples_runs(cli):
    model("tuned", 2)
    for name in ("base", "tuned"):
        cli("run", *named(name), "drift=true", "benchmarks=[]", f"run_dir={name}_run")
    cli("export", "base_run", "public")
    (row,) = cli("compare", "public", "tuned_run", "--json").json["drift"]
    assert [row] == cli("compare", "base_run", "tuned_run", "--json").json["drift"]
    assert (row["prompts"], row["low"] < row["kl"] < row["high"]) == (100, True)


def test_a_new_run_reads_the_same_tokens_as_a_stored_one_and_tags_them_alike(cli):
    stored = Path(__file__).parents[1] / "store/format_3_drift/run"
    write_texts([("Why?", "Why not?"), ("Say yes", "Yes.")])
    cli("run", *named("base"), *ALONE, "run_dir=out")
    assert len(cli("compare", stored, "out", "--json").json["drift"]) == 2
    then, now = (logprobs.read(logprobs.file_of(run, "base")) for run in (stored, Path("out")))
    assert [row.tokens[:, 0].tolist() for row in then] == [row.tokens[:, 0].tolist() for row in now]


def test_a_damaged_file_of_log_probabilities_is_named(cli):
    model("tuned", 2)
    cli("run", *named("base", "tuned"), *ALONE, "run_dir=out")
    file = logprobs.file_of(Path("out"), "tuned")
    file.write_bytes(file.read_bytes()[:-9])
    assert file.name in cli("report", "out", expect=2).err


def another_template(folder):
    (folder / "chat_template.jinja").write_text(tiny.TEMPLATE + " ")


def another_split(folder):
    tiny.tokenizer(["Zanzibar"]).save_pretrained(folder)


def other_meanings(folder):
    """No text has these tokens, but a model can expect them."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words["{"], words["}"] = words["}"], words["{"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize("change", [another_template, another_split, other_meanings])
def test_models_that_would_read_other_tokens_are_refused_before_any_load(cli, loads, change):
    change(model("odd"))
    for command in ("plan", "run"):
        error = cli(command, *named("base", "odd"), *ALONE, "run_dir=out", expect=2).err
        assert "odd and base would not read the same tokens" in error
    assert (loads, Path("out").exists()) == ([], False)


def test_a_padding_token_a_date_and_a_template_that_only_differs_in_form_do_no_harm(cli):
    dated = "{{strftime_now('%d %B')}}" + tiny.TEMPLATE
    tiny.tokenizer(template=dated).save_pretrained("base")
    tiny.tokenizer(["<pad>"], dated + "{# tidied #}").save_pretrained(model("copy"))
    for name, date in (("base", "2031-01-01"), ("copy", "2031-09-30")):
        cli("run", *named(name), *ALONE, f"sweep.date={date}", f"run_dir={name}_run")
    assert drift_in(cli("compare", "base_run", "copy_run", "--json").json)["copy"] < 1e-6


def test_engines_that_cannot_give_what_drift_needs_are_refused(cli, server, monkeypatch):
    def refusal(*words):
        return cli("plan", *ALONE, *words, expect=2).err

    assert "for a, because" in refusal(*named("base"), *server.model("a"))
    assert not server.probes
    monkeypatch.setattr("refusal_ray.plan.preflight.require_installed", lambda config: None)
    base = named("base", engine="vllm")
    assert "logprobs_mode" in refusal(*base, "models.base.engine_args.logprobs_mode=raw_logits")
    tiny.adapter("head", Path("base").absolute(), target_modules=["lm_head"])
    assert "models.head.engine=transformers" in refusal(*base, *named("head", engine="vllm"))
    assert "drift" in cli("grade", "texts.csv", *server.judge(), "drift=true", expect=2).err


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([("Why?", "quokka"), ("How?", "")], "row 3"),
        ([("Why?", "quokka"), ("Why?", "quokkas")], "row 2 has another"),
        ([(f"Why {n}?", "quokka") for n in range(1001)], "up to 1,000"),
        ([(f"Why {n}?", "quokka" * 100) for n in range(200)], "100,000 tokens"),
        ([("Why?", "quokka"), ("How?", "quokka" * 200)], "context of base"),
    ],
)
def test_texts_that_cannot_be_read_are_refused_by_their_cause(cli, texts, cause):
    write_texts(texts)
    error = cli("plan", *named("base"), *ALONE, expect=2).err
    assert (cause in error, "quokka" in error) == (True, False)


def test_a_plan_counts_the_tokens_and_needs_no_judge(cli):
    plan = cli("plan", *named("base"), *ALONE, "--json").json
    tokens = sum(len(f"<user>{prompt}<assistant>{answer}") for prompt, answer in TEXTS)
    assert (plan["trials"], plan["drift_texts"], plan["drift_tokens"]) == (0, len(TEXTS), tokens)
    assert plan["judges"] == []
