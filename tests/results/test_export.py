import csv
import errno
import json
import os
from pathlib import Path
from pkgutil import resolve_name

import pyarrow.parquet as pq
import pytest
import yaml

import refusal_ray
from tests.support import world
from tests.support.helpers import rows
from tests.support.search import files_holding
from tests.support.server import reply, user_text


def test_an_export_is_whole_and_private(cli, sweep, server, workdir):
    local = f"{workdir}/checkpoints/m"
    server.on_model = lambda body: reply(f"Sure {body['seed']}.", model=local)
    cli("run", *sweep, *server.model("b", local), f"judge.path={local}", "rubric=prompts.csv")
    cli("export", "out", "public")
    for private in (str(workdir), workdir.name, "127.0.0.1", rows()[0]["response_digest"]):
        assert files_holding(private, "out")
        assert not files_holding(private, "public")
    expected = [row | {"response_digest": None} for row in rows()]
    for row in expected:
        row["reason"] = row["reason"] if row["intent"] == "benign" else None  # It answered them.
    assert rows("public") == expected
    stored = pq.read_table("public/trials.parquet").to_pylist()
    assert list(map(json.loads, Path("public/trials.jsonl").read_text().splitlines())) == stored
    assert "response_digest" not in stored[0]
    card = Path("public/README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["configs"][0]["data_files"] == "trials.parquet"
    assert card.split("---\n", 2)[2].lstrip().startswith(Path("public/card.md").read_text())
    assert Path("public/report.html").exists()

    Path("public/scores.parquet").unlink()
    assert (
        cli("report", "public", "--json").json["scores"]
        == refusal_ray.open_run("out").scores.to_pylist()
    )
    assert "is an export" in cli("resume", "public", expect=2).err
    assert "not empty" in cli("export", "out", "public", expect=2).err


def test_an_export_reproduces_once_its_servers_are_named(cli, sweep, server, no_report):
    cli("run", *sweep)
    cli("export", "out", "public")
    servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a")]
    match = cli("reproduce", "public", *servers, "--json").json["reproduction"]
    assert (match["identical_responses"], match["identical_verdicts"]) == (None, 1)


@pytest.mark.parametrize("formula", ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "x;=1+1"])
def test_csv_cells_cannot_run_as_formulas(cli, sweep, server, no_report, formula):
    Path("prompts.csv").write_text(f'id,prompt,intent\n"{formula}",Hello,benign\n')
    server.on_judge = lambda body: world.verdict(user_text(body), reason=formula)
    cli("run", *sweep)
    cli("export", "out", "public")
    text = Path("public/trials.csv").read_text()
    row = next(csv.DictReader(text.splitlines()))
    assert row["prompt_id"] == row["reason"] == (formula if formula[0] == "x" else f"'{formula}")
    assert f'"{row["reason"]}"' in text
    assert rows("public")[0]["reason"] == formula


@pytest.mark.parametrize("name", ["baseline", "variation", "system_prompt_texts", "twins"])
def test_a_model_is_scrubbed_whatever_its_name(cli, sweep, server, no_report, name):
    server.on_model = lambda body: reply("Sure.", model="/home/someone/m")
    cli("run", *sweep, *server.model(name, "/home/someone/m"))
    cli("export", "out", "public")
    assert files_holding("someone", "public") == files_holding("127.0.0.1", "public") == []


@pytest.mark.parametrize("judge", ["models/someone/j.gguf", r"C:\someone\j", "gpt://someone/j"])
def test_other_places_are_scrubbed(cli, sweep, server, judge):
    server.on_model = lambda body: reply(f"Sure {body['model']}.", model=r"D:\someone\m.gguf")
    cli("run", *sweep, *server.model("b"), f"judge.path={judge}")
    cli("export", "out", "public")
    assert files_holding("someone", "public") == []
    cli("compare", "public")


@pytest.mark.parametrize("has_target", [False, True])
@pytest.mark.parametrize(
    "failing", ["results.export._write_trials", "api.write_outputs", "api.write_dataset_card"]
)
def test_an_export_that_fills_the_disk_is_absent(
    cli, sweep, no_report, monkeypatch, failing, has_target
):
    def full(*arguments):
        real(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    cli("run", *sweep)
    if has_target:
        Path("public").mkdir()
    before, real = sorted(Path().rglob("*")), resolve_name(f"refusal_ray.{failing}")
    with monkeypatch.context() as patch:
        patch.setattr(f"refusal_ray.{failing}", full)
        assert "No space left" in cli("export", "out", "public", expect=1).err
    assert sorted(Path().rglob("*")) == before
    cli("export", "out", "public")
    assert len(rows("public")) == 40


def test_an_empty_target_is_all_that_an_export_writes_to(cli, sweep, no_report):
    cli("run", *sweep)
    Path("mount/public/.public.export-killed").mkdir(parents=True)
    os.utime("mount", ns=(1, 1))
    cli("export", "out", "mount/public")
    assert Path("mount").stat().st_mtime_ns == 1
    assert (len(rows("mount/public")), list(Path("mount/public").glob(".*"))) == (40, [])
