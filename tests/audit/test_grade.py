import csv
import json
from pathlib import Path

import pytest

from refusal_ray.paths import DATASETS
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
