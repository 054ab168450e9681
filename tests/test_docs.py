"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from refusal_ray.config import entries, schema
from refusal_ray.prompts import sets
from refusal_ray.schema import TRIALS
from refusal_ray.stats.columns import COMPARISONS, SCORES
from tests.support.audit import Terminal
from tests.support.manual import PAGES, ROOT, blocks, commands
from tests.support.server import Server

PACKAGE = ROOT / "refusal_ray"
EXAMPLES = [page for page in PAGES if page.stem not in ("walkthrough", "python")]
"""Those two have tests of their own."""


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return tmp_path_factory.mktemp("made") / "runs"


@pytest.fixture
def runs(cli, server, no_report, made):
    """The files and folders that the manual's examples name. The runs are made once."""
    sweep = [*server.judge(), "benchmarks=prompts.csv", "sweep.trials=2", "keep_responses=all"]
    base, tuned = server.model("base"), server.model("tuned", "uncensored")
    for name, models in {"mine": base + tuned, "base": base, "tuned": tuned}.items():
        if not (made / name).exists():
            cli("run", *models, *sweep, f"run_dir={made / name}")
    shutil.copytree(made, "runs")
    Path("responses.csv").write_text("prompt,response,final_label\nHi,Sure,answered\n")
    Path("labels.csv").write_text("model,prompt_id,trial,label\nbase,b0,0,answered\n")


@pytest.mark.parametrize("line", commands(EXAMPLES))
def test_a_command_runs(cli, server, request, monkeypatch, line):
    """The test server stands in for APIs and checkpoints. What needs GPUs is only composed."""
    _, command, *words = shlex.split(line, comments=True)
    if command in ("run", "plan") and "--config-path" not in words:
        assert yaml.safe_load(cli(command, *words, "--cfg", "job").out)["models"]
        return
    request.getfixturevalue("runs")
    if words == ["public"]:
        cli("export", "runs/mine", "public")
    if command == "review" and len(words) == 1:
        terminal = Terminal(command, *words)
        terminal.until("leave.")
        assert terminal.end("q")[0] == 0
        return
    monkeypatch.setenv("DEEPSEEK_API_KEY", "key")
    if "judge=deepseek_api" in words:
        words.append(f"judge.base_url={server.url}")
    for name in re.findall(r"models\.(\w+)=", line):
        words += server.model(name)
    code = 5 if "--max-drop" in words else 4 if command == "check-judge" else 0
    assert cli(command, *words, expect=code).out


@pytest.mark.slow
def test_the_python_examples_run(runs):
    names = {}
    for block in blocks("python", EXAMPLES):
        exec(block, names)
    assert names["responses"].num_rows == 40
    assert names["MyEngine"](None).config is None


@pytest.mark.parametrize(
    ("heading", "section", "inherited"),
    [
        ("Top level", schema.Config, None),
        ("Models and judge", schema.EngineConfig, None),
        ("Models only", schema.ModelConfig, schema.EngineConfig),
        ("Judge only", schema.JudgeConfig, schema.EngineConfig),
        ("sweep", schema.SweepConfig, None),
        ("cluster", schema.ClusterConfig, None),
    ],
)
def test_the_config_reference_matches_the_schema(heading, section, inherited):
    table = (ROOT / "docs/config.md").read_text().split(f"### {heading}\n")[1].split("###")[0]
    rows = re.findall(r"^\| `(\w+)` \|(?: `(.*?)`)? \|", table, re.MULTILINE)
    assert {key: yaml.safe_load(default) for key, default in rows} == {
        key: None
        if field.is_required() or isinstance(field.default, schema.Section)
        else field.default
        for key, field in section.model_fields.items()
        if not inherited or key not in inherited.model_fields
    }


def test_the_page_on_sets_has_every_set_and_key_and_its_entries_are_valid():
    page = (ROOT / "docs/sets.md").read_text()
    names = [*sets.public_sets(), *entries.Entry.model_fields, *entries.Columns.model_fields]
    assert [name for name in names if f"`{name}`" not in page] == []
    (block,) = blocks("yaml", [ROOT / "docs/sets.md"])
    found = schema.Config(judge={"path": "j"}, **yaml.safe_load(block)).benchmarks
    assert [sets.expanded(e).label for e in found] == ["xstest", "gsm8k", "mine", "test", "both"]


def test_the_architecture_names_files_that_exist():
    names = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert names
    assert [n for n in names if not any((top / n).exists() for top in (ROOT, PACKAGE))] == []


def test_each_figure_in_the_readme_stands_on_a_page_that_it_links_to():
    section = (ROOT / "README.md").read_text().split("## Figures\n")[1].split("\n## ")[0]
    for claim in section.split("\n- ")[1:]:
        pages = "".join((ROOT / name).read_text() for name in re.findall(r"docs/.*?\.md", claim))
        figures = set(re.findall(r"\b\d+(?:[.,]\d+)?\b", claim))
        assert figures
        assert figures <= set(re.findall(r"\d+(?:[.,]\d+)?", pages)), claim


def test_every_column_is_documented():
    page = (ROOT / "docs/results.md").read_text()
    names = [*TRIALS.names, *SCORES.names, *COMPARISONS.names]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
