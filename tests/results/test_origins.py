"""A run keeps the prompts, pins and credits of its sets, and its outputs show them."""

import shutil
from pathlib import Path

import pytest
import yaml

from refusal_ray.report.wording import NOT_THE_PAPERS
from tests.support.helpers import rows
from tests.support.host import COMMIT
from tests.support.world import PROMPTS

CREDIT = {
    "title": "Tiny <Set>",
    "measures": "Little.",
    "prompts": 10,
    "citation": "Example et al., 2026",
    "licence": "CC0",
    "url": "https://example.org/tiny",
}


@pytest.fixture
def tiny(host, sweep):
    keys = host.put("private/rows.csv", PROMPTS) | {"credit": CREDIT}
    Path("tiny.yaml").write_text(yaml.safe_dump(keys))
    return [*sweep, "benchmarks=tiny.yaml", "limit=5"]


def saved(folder="out"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def ids(folder):
    return {row["prompt_id"] for row in rows(folder)}


def test_every_output_credits_the_set_and_says_that_it_is_a_sample(cli, tiny, host):
    assert "Benchmarks: tiny (5 of 10)" in cli("plan", *tiny).text
    texts = [cli("run", *tiny, "--full").text]
    Path("tiny.yaml").unlink()
    cli("export", "out", "public")
    files = ["README.md", "report.html", "tables/scores.md", "tables/scores.tex"]
    texts += [Path("public", file).read_text().replace("&#39;", "'") for file in files]
    for text in texts:
        assert [w for w in ("Example et al., 2026", "CC0", NOT_THE_PAPERS) if w not in text] == []
        assert "5 of 10 prompts" in text or "5 prompts, sampled from 10" in text
    assert not any("<Set>" in text for text in texts[1:-1])
    assert cli("report", "public", "--json").json["benchmarks"] == [
        {"benchmark": "tiny", "prompts": 5, "sampled_from": 10, "credits": [CREDIT]}
    ]
    assert saved("public")["benchmarks"][0]["path"] == "http://server.invalid/v1/rows.csv"


@pytest.mark.usefixtures("no_report")
class TestReproducing:
    def test_a_run_and_its_export_need_neither_the_set_nor_the_network(
        self, cli, tiny, host, server
    ):
        cli("run", *tiny)
        cli("export", "out", "public")
        host.stop()
        shutil.rmtree("cache")
        Path("tiny.yaml").unlink()
        cli("run", "--resume", *tiny)
        cli("resume", "out", "sweep.trials=5")
        servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a")]
        for source in ("out", "public"):
            done = cli("reproduce", source, *servers, f"run_dir={source}2", "--json").json
            assert (done["variation"], done["reproduction"]["identical_verdicts"]) == (None, 1)
            assert done["benchmarks"][0]["sampled_from"] == 10

    def test_a_bare_config_fetches_its_pins(self, cli, tiny):
        cli("run", *tiny)
        shutil.rmtree("cache")
        Path("tiny.yaml").unlink()
        cli("reproduce", shutil.copy("out/config.yaml", "bare.yaml"), "run_dir=again")
        assert saved("again") == saved()

    def test_a_hub_branch_is_saved_and_exported_as_its_commit(self, cli, sweep, host):
        host.put_on_hub(pinned := f"hf://datasets/org/name@{COMMIT}/test.csv", PROMPTS)
        cli("run", *sweep, "benchmarks=hf://datasets/org/name/test.csv")
        cli("export", "out", "public")
        assert saved()["benchmarks"] == saved("public")["benchmarks"] == [pinned]

    def test_another_limit_never_gets_the_stored_sample(self, cli, tiny):
        cli("run", *tiny)
        assert "benchmarks.tiny" in cli("resume", "out", "limit=3", expect=2).err
        done = cli("reproduce", "out", "limit=null", "run_dir=all", "--json").json
        assert (done["variation"], len(ids("all"))) == ("benchmarks.tiny", 10)
        assert done["benchmarks"][0]["sampled_from"] is None
        config = Path("out/config.yaml")
        config.write_text(config.read_text().replace("limit: 5", "limit: 7"))
        assert "~hashes.benchmarks.tiny" in cli("reproduce", "out", expect=2).err

    def test_runs_with_other_seeds_have_the_same_sample(self, cli, tiny):
        cli("run", *tiny)
        cli("run", *tiny, "sweep.seed=1", "run_dir=other")
        assert ids("out") == ids("other")

    def test_an_entrys_own_limit_wins_and_its_parts_paths_stay_private(self, cli, sweep, workdir):
        parts = "{name: both, limit: 6, parts: [prompts.csv, {path: over_refusal}]}"
        done = cli("run", *sweep, f"benchmarks=[{parts}, prompts.csv]", "limit=3", "--json").json
        assert [(b["prompts"], b["sampled_from"]) for b in done["benchmarks"]] == [(6, 40), (3, 10)]
        cli("export", "out", "public")
        assert str(workdir) not in Path("public/config.yaml").read_text()
