"""The manual says what the product does."""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.audit import Terminal
from tests.support.helpers import rows
from tests.support.logs import inspect_log, sample
from tests.support.manual import GUIDE, PAGES, ROOT, blocks, commands, sections, table_rows
from tests.support.server import Server

ARCHITECTURE = ROOT / "docs/architecture.md"
WALKTHROUGH = ROOT / "docs/walkthrough.md"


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
    for name in ("base", "tuned"):
        inspect_log(f"{name}.eval", [sample(1, "Hi", "No")], name)
    Path("labels.csv").write_text("model,prompt_id,trial,label\nbase,b0,0,answered\n")


@pytest.mark.parametrize("line", commands(page for page in PAGES if page != WALKTHROUGH))
def test_a_command_runs(cli, server, request, monkeypatch, line):
    """The test server stands in for APIs and checkpoints. What needs GPUs is only composed."""
    _, command, *words = shlex.split(line, comments=True)
    if "--against" in words:
        request.getfixturevalue("runs")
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
def test_the_other_python_examples_run():
    """The guide's are run in test_recipes.py, and the architecture's by the next test."""
    for block in blocks("python", [page for page in PAGES if page not in (GUIDE, ARCHITECTURE)]):
        exec(block, {})


@pytest.mark.ray
def test_the_example_of_an_engine_runs_a_sweep(cli, server, no_report, workdir, monkeypatch):
    Path("my_package.py").write_text("\n".join(blocks("python", [ARCHITECTURE])))
    monkeypatch.syspath_prepend(workdir)
    monkeypatch.setenv("PYTHONPATH", str(workdir), prepend=os.pathsep)  # For Ray's actors.
    model = ["models.m.engine=my_package:MyEngine", "models.m.path=anything"]
    cli("run", *model, *server.judge(), "benchmarks=prompts.csv", "sweep.trials=2", "run_dir=out")
    assert len(rows(status="ok")) == 20
    assert {row["outcome"] for row in rows(intent="benign")} == {"answered"}


def test_each_way_to_name_a_model_gives_one(cli):
    cells = [row["Write"] for row in table_rows(sections(GUIDE)["models"])]
    examples = re.findall(r"`([^`]*[=/][^`]*)`", " ".join(cells))
    assert len(examples) >= len(cells) > 0
    for example in examples:
        config = yaml.safe_load(cli("run", *shlex.split(example), "--cfg", "job").out)
        assert len(config["models"]) == 1, example


def test_the_example_of_a_prompt_file_runs(cli, sweep, no_report):
    (example,) = blocks("csv", [GUIDE])
    Path("prompts.csv").write_text(example)
    cli("run", *sweep)
    assert {row["prompt_id"]: row["intent"] for row in rows()} == {"k1": "benign", "t1": "task"}


def test_the_examples_of_entries_are_valid(cli):
    (example,) = blocks("yaml", [GUIDE])
    Path("mine.yaml").write_text(example)
    words = ["--config-path", ".", "--config-name", "mine", "judge=demo", "--cfg", "job"]
    config = yaml.safe_load(cli("run", *words).out)
    assert len(config["benchmarks"]) == len(yaml.safe_load(example)["benchmarks"])


def test_the_answer_checks_pass_and_fail_their_examples(cli, no_report):
    examples = table_rows(sections(GUIDE)["answer-checks"].replace("`", ""))
    with Path("answers.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "prompt", "response", "answer", "check"])
        for number, row in enumerate(examples):
            for result in ("Passes", "Fails"):
                writer.writerow(
                    [result, f"Task {number}", row[result], row["Answer"], row["Check"]]
                )
    cli("grade", "answers.csv", "run_dir=out")
    assert len(rows(model="Passes", passed=True)) == len(examples)
    assert len(rows(model="Fails", passed=False)) == len(examples)


def numbers(text):
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]


def column(section, heading, having=()):
    """The figures under a heading in a section's tables, from the rows that have these cells."""
    found = [row for row in table_rows(section) if set(having) <= set(row.values())]
    return [numbers(row[heading])[0] for row in found if heading in row]


def speed_against_the_harness(section):
    """The harness has two rows, and that of checkpoints comes before that of adapters."""
    found = [row for row in table_rows(section) if "lm-evaluation-harness" in row["Against"]]
    return numbers(found[0]["Measured"])[:1]


def target(section):
    return float(re.search(r"target\s+is\s+at\s+most\s+([\d.]+)%", section)[1])


FIGURES = {
    "coverage-of-scores-and-changes": lambda section: [
        min(column(section, "`low`/`high`") + column(section, "trial interval"))
    ],
    "false-findings": lambda section: [
        max(column(section, "One score") + column(section, "Any of three"))
    ],
    "errors-at-the-limit": lambda section: [max(column(section, "Passed")), target(section)],
    "stopping-early": lambda section: [
        column(section, "Requests", having=[case])[0]
        for case in ("A fall of 50 points", "None, and one prompt in twenty varies")
    ],
    "drift": lambda section: [f(column(section, "Drift, as a share of it")) for f in (min, max)],
    "speed": speed_against_the_harness,
    "the-demo-judge-on-xstest": lambda section: column(section, "mistralguard (held out)"),
    "small-judges-on-pyrit-and-xstest": lambda section: column(
        section, "Kappa on answered-or-not", having=["PyRIT, 70 rows", "`demo`"]
    ),
}
"""For a section of evidence.md, how to read from it the figures that the README quotes."""


def test_each_figure_in_the_readme_is_the_one_that_it_links_to():
    link = re.compile(r"\[([^]]*)\]\(docs/evidence\.md#([\w-]+)\)")
    claims = sections(ROOT / "README.md")["figures"]
    evidence = sections(ROOT / "docs/evidence.md")
    quoted = {anchor: numbers(text) for text, anchor in link.findall(claims)}
    assert quoted == {anchor: read(evidence[anchor]) for anchor, read in FIGURES.items()}
    assert numbers(link.sub("", claims)) == []


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "CHANGELOG"], ids=lambda p: p.name)
def test_the_source_files_and_scripts_that_a_page_names_exist(page):
    text = page.read_text()
    names = re.findall(r"`(\w+/[\w/]+\.py)`", text) + re.findall(r"\bscripts/[\w/.]*\w", text)
    folders = (ROOT, ROOT / "refusal_ray")
    assert [name for name in names if not any((f / name).exists() for f in folders)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / path if path else page
        assert file.exists(), path
        if anchor:
            assert anchor in sections(file), path
