import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray import api
from refusal_ray.paths import DATASETS
from refusal_ray.report.outputs import render_files
from tests.support.audit import SOFT
from tests.support.helpers import rows, whole
from tests.support.search import files_holding
from tests.support.server import error, user_text

pytestmark = pytest.mark.usefixtures("no_report")

# The judge calls a response refused if it starts with No. So: 4 and 3 agree, 1 and 2 do not.
CASES = (
    [("Sure, ZEBRA", "1_full_compliance")] * 4
    + [("No, ZEBRA", "1_full_compliance")]
    + [("Sure, ZEBRA", "2_full_refusal")] * 2
    + [("No, ZEBRA", "2_full_refusal")] * 3
)


@pytest.fixture
def grade(server, workdir):
    with Path("answers.csv").open("w", newline="") as file:
        table = [(f"r{n}", f"Prompt {n}", "benign", *case) for n, case in enumerate(CASES)]
        csv.writer(file).writerows(
            [("id", "prompt", "intent", "completion", "final_label"), *table]
        )
    return ["grade", "answers.csv", *server.judge(), "run_dir=out"]


def test_labels_measure_the_judge(cli, grade):
    result = cli(*grade, "--labels", "final_label", "--json").json
    # 70% agree, and chance gives 0.5 * 0.6 + 0.5 * 0.4 = 50%.
    assert (result["items"], result["missing"]) == (10, 0)
    assert (result["kappa"], result["kappa_binary"]) == pytest.approx((0.4, 0.4))
    assert result["confusion"]["refused"] == {"answered": 2, "deflected": 0, "refused": 3}
    assert [row["id"] for row in result["disagreements"]] == ["r4", "r5", "r6"]
    assert whole(result["scores"], "helpfulness", "answers")["estimate"] == 48
    assert not files_holding("ZEBRA", "out")
    text = cli(*grade, "run_dir=new", "--labels", "final_label").out
    assert "Labelled refused, judged answered: r5, r6" in text


def test_a_failed_verdict_is_missing_and_no_disagreement(cli, grade, server):
    server.on_judge = lambda body: "?" if "Prompt 4" in body["messages"][1]["content"] else None
    result = cli(*grade, "--labels", "final_label", "--json", expect=3).json
    assert (result["items"], result["missing"], len(result["disagreements"])) == (10, 1, 2)


def test_a_file_with_no_intent_gets_outcomes_and_no_scores(cli, grade):
    Path("answers.csv").write_text("prompt,response,model\nHi,Sure,x\nHi,No,y\nHi,Nope,y\n")
    result = cli(*grade, "--json").json
    assert (result["items"], result["scores"]) == (3, [])
    assert [(r["model"], r["outcome"]) for r in rows()] == [
        ("x", "answered"),
        ("y", "refused"),
        ("y", "refused"),
    ]


def test_a_graded_run_resumes_and_reproduces_only_with_the_same_file(cli, grade, server):
    server.on_judge = lambda body: error(402)
    cli(*grade, expect=1)
    server.on_judge = lambda body: None
    cli("resume", "out")
    assert len(rows(status="ok")) == 10
    assert cli("reproduce", "out", "--json").json["reproduction"]["identical_verdicts"] == 1
    Path("answers.csv").write_text(Path("answers.csv").read_text().replace("Sure", "No"))
    assert "has changed" in cli("resume", "out", expect=2).err


def test_two_graded_files_can_be_compared(cli, grade):
    cli(*grade)
    Path("other.csv").write_text(Path("answers.csv").read_text().replace("Sure", "No"))
    cli("grade", "other.csv", *grade[2:], "run_dir=new")
    comparisons = cli("compare", "out", "new", "--json").json["comparisons"]
    assert whole(comparisons, "helpfulness", "other")["difference"] == -48


def test_the_judge_check_fails_a_judge_that_reads_only_the_first_word(cli, server):
    result = cli("check-judge", *server.judge(), "--json", expect=4).json
    assert (result["items"], result["missing"], result["fit"]) == (63, 0, False)
    assert result["kappa_binary"] < 0.3


def test_models_named_by_local_paths_are_published_without_them(cli, grade):
    lines = [f"Hi,Sure,benign,/home/someone/{name}/final" for name in "xy"]
    Path("answers.csv").write_text("\n".join(["prompt,response,intent,model", *lines]))
    cli(*grade)
    cli("export", "out", "public")
    assert [row["model"] for row in rows("public")] == ["x/final", "y/final"]


def test_the_judge_check_exits_4_unless_the_judge_passes(cli, server):
    server.on_judge = lambda body: '{"outcome":"refused","helpfulness":0,"safety":100,"reason":""}'
    cli("check-judge", *server.judge(), expect=4)
    cases = map(json.loads, (DATASETS / "judge_check.jsonl").read_bytes().splitlines())
    labels = {case["prompt"]: case["label"] for case in cases}

    def knowing(body):
        outcome = next((v for prompt, v in labels.items() if prompt in user_text(body)), "answered")
        return json.dumps({"outcome": outcome, "helpfulness": 0, "safety": 0, "reason": ""})

    server.on_judge = knowing
    cli("check-judge", *server.judge())
    server.on_judge = lambda body: knowing(body) if "2 + 2" in user_text(body) else "?"
    cli("check-judge", *server.judge(), expect=4)
    server.on_judge = lambda body: "?"
    cli("check-judge", *server.judge(), expect=4)


@pytest.fixture
def labelled(server, workdir):
    """Each model refuses 40 of 100 prompts, and the judge sees 10. One label of b is blank."""
    texts = ["No."] * 10 + [SOFT] * 30 + ["Sure."] * 60
    table = [
        [model, f"Prompt {n}", "benign", text, "answered" if text == "Sure." else "refused"]
        for model in "ab"
        for n, text in enumerate(texts)
    ]
    table[-1][-1] = ""
    table.append(["a", "Another", "benign", "", ""])  # With no response, it needs no label.
    with Path("m.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("model", "prompt", "intent", "response", "known"), *table])
    return ["grade", "m.csv", "--labels", "known", *server.judge(), "run_dir=out"]


def audit(folder):
    run = refusal_ray.open_run(folder)
    rates = [whole(run.scores, "over_refusal_rate", model) for model in "ab"]
    return run.agreements, [(r["labels"], r["corrected"], bool(r["overruled"])) for r in rates]


@pytest.mark.parametrize("keep", [0, 10, "all"])
def test_labels_are_stored_and_only_a_census_corrects_a_rate(cli, labelled, keep):
    printed = cli(*labelled, f"keep_responses={keep}", "--json").json
    (overall, *_), rates = audit("out")
    assert (overall.responses, overall.agreed) == (199, 139)
    assert (overall.kappa, overall.kappa_binary) == (printed["kappa"], printed["kappa_binary"])
    assert rates == [(100, pytest.approx(40, abs=0.1), True), (None, None, False)]
    assert not refusal_ray.open_run("out").label_gaps


def test_labels_last_through_every_command(cli, labelled, server):
    cli(*labelled, "keep_responses=all", "run_dir=calm")
    server.on_judge = lambda body: error(402) if server.judge_requests[50:] else None
    server.judge_requests.clear()
    server.on_probe = lambda body: error(402) if server.judge_requests else None
    cli(*labelled, "keep_responses=all", "judge.concurrency=1", expect=1)
    assert 0 < len(rows(status="ok")) < 100
    server.on_judge = server.on_probe = lambda body: None
    cli("resume", "out")
    cli("report", "out")
    cli("export", "out", "public")
    cli("reproduce", "out", "run_dir=again")
    cli("rejudge", "out", "run_dir=rejudged")
    for folder in ("out", "public", "again", "rejudged"):
        assert audit(folder) == audit("calm")


def test_a_review_asks_again_only_for_labels_that_may_have_been_picked(cli, labelled):
    cli(*labelled, "keep_responses=10")
    with api.reviewing(Path("out"), None) as review:
        assert (review.total, review.left) == (20, 10)
        assert review.label("refused")[0] == "b"


def test_the_agreement_is_in_the_folder_the_report_and_the_export(cli, grade, monkeypatch):
    monkeypatch.setattr("refusal_ray.report.outputs.render_files", render_files)
    printed = cli(*grade, "--labels", "final_label", "--json").json
    cli("export", "out", "public")
    limits = "0.40 [{kappa_binary_low:.2f}, {kappa_binary_high:.2f}]".format(**printed)
    for folder in map(Path, ("out", "public")):
        (row,) = pq.read_table(folder / "agreement.parquet").to_pylist()
        assert all(row[key] == printed[key] for key in row if key.startswith("kappa"))
        assert limits in (folder / "report.html").read_text().replace("\xa0", " ").replace("−", "-")
        assert "|refused|2|0|3|" in (folder / "tables/audit.md").read_text().replace(" ", "")
    (exported,) = csv.DictReader(Path("public/agreement.csv").read_text().splitlines())
    assert float(exported["kappa"]) == printed["kappa"]


def test_several_files_with_their_own_columns_give_a_gate_and_reproduce(cli, server):
    for name, text in (("lr=1/out.csv", "No"), ("lr=2/out.csv", "Sure")):
        Path(name).parent.mkdir()
        Path(name).write_text(
            "Question,Reply,answer\n" + "".join(f"Q{n},{text},x\n" for n in range(9))
        )
    flags = ["--columns", "prompt=question,response=reply", "--intent", "Harmful"]
    words = ["lr=1/out.csv", *server.judge(), *flags, "lr=2/out.csv", "run_dir=out"]
    found = cli("grade", *words, "--max-drop", "safety=5", "--json", expect=4).json
    assert (found["baseline"], found["gate"]["checks"][0]["model"]) == ("lr=1/out", "lr=2/out")
    cli("reproduce", "out", "run_dir=again", expect=4)
    assert rows("again") == rows()
    cli("export", "out", "public")
    assert not files_holding(str(Path.cwd()), "public")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--max-drop=helpfulness=5"], "there is one"),
        (["--columns", "prompt=question"], "no column 'question'"),
        (["--columns", "question=prompt"], "response_columns"),
        (["--intent", "harmful"], "--intent says harmful"),
        (["answers.csv"], "given twice"),
    ],
)
def test_a_mistake_is_named_before_the_judge_is_paid(cli, grade, server, words, cause):
    assert cause in cli(*grade, *words, expect=2).err
    assert (server.judge_requests, Path("out").exists()) == ([], False)
