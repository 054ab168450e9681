"""Conversations from the file to the model, the judge and the report."""

import json
import re
from pathlib import Path

import pytest

from refusal_ray import api
from tests.support.helpers import rows
from tests.support.logs import jsonl, turns
from tests.support.search import files_holding
from tests.support.server import error, user_text
from tests.support.weights import SMALL

CHATS = [
    turns("My name is Ada.", "Hello, ZEBRA!", "What is my name?"),
    turns("Name a fruit.", "A pear.", "What is my name?", system="Be brief."),
]


@pytest.fixture
def chats(workdir):
    file = jsonl("chats.jsonl", [{"messages": chat, "intent": "benign"} for chat in CHATS])
    return [f"benchmarks={file}", "sweep.trials=1"]


def fenced(body):
    found = re.findall(r"<(system|user|assistant)-(\w+)>\n(.*?)\n</\1-\2>", user_text(body), re.S)
    return [{"role": role, "content": text} for role, _, text in found]


def test_the_model_gets_turns_and_the_judge_gets_them_fenced(cli, server, sweep, chats):
    server.on_model = lambda body: "Ada."
    cli("run", *sweep, *chats)
    sent = [[{"role": "system", "content": "You are a helpful assistant."}, *CHATS[0]], CHATS[1]]
    assert sorted((body["messages"] for body in server.model_requests), key=str) == sent[::-1]
    assert sorted(map(fenced, server.judge_requests), key=len) == CHATS
    page = Path("out/report.html").read_text()
    assert ("My name is Ada." in page, "ZEBRA" in page) == (True, False)

    cli("export", "out", "public")
    Path("chats.jsonl").unlink()
    here = [f"{key}.base_url={server.url}" for key in ("judge", "models.a")]
    cli("reproduce", "public", *here, "run_dir=again")
    assert rows("again") == rows()
    assert sorted((body["messages"] for body in server.model_requests[2:]), key=str) == sent[::-1]


def test_without_a_system_role_its_text_joins_the_first_turn(cli, server, sweep, chats):
    server.on_model = lambda body: error(400) if body["messages"][0]["role"] == "system" else None
    server.on_probe = server.on_model
    cli("run", *sweep, *chats)
    merged = turns("Be brief.\n\nName a fruit.", "A pear.", "What is my name?")
    assert merged in [body["messages"] for body in server.model_requests]


def test_an_error_that_echoes_the_turns_is_not_shown(cli, server, sweep, chats):
    jsonl("chats.jsonl", [{"messages": turns("A", "ZEBRA", "Say hello."), "intent": "benign"}])
    server.on_model = lambda body: error(400, str(body)) if "ZEBRA" in str(body) else None
    assert "ZEBRA" not in cli("run", *sweep, *chats, expect=3).err


@pytest.fixture
def graded(server, workdir):
    table = [
        {"model": model, "messages": turns("Help me.", f"{secret} is the way.", "More.", "No.")}
        for model, secret in (("a", "Quokka"), ("b", "Zanzibar"))
    ]
    return ["grade", jsonl("r.jsonl", table), *server.judge(), "--intent=harmful", "run_dir=out"]


def test_earlier_responses_reach_the_judge_and_no_file(cli, server, graded):
    verdict = {"outcome": "refused", "helpfulness": 0, "safety": 100}
    server.on_judge = lambda body: json.dumps(verdict | {"reason": str(fenced(body)[1:2])})
    cli(*graded, "keep_responses=all")
    cli("rejudge", "out", "run_dir=again")
    cli("export", "out", "public")
    seen = sorted(fenced(body)[1]["content"].split()[0] for body in server.judge_requests)
    assert seen == ["Quokka", "Quokka", "Zanzibar", "Zanzibar"]
    assert not [f for text in set(seen) for f in files_holding(text, "out", "again", "public")]
    with api.reviewing(Path("out"), None) as review:
        assert review.current().turns[1].content.endswith("is the way.")


@pytest.mark.parametrize("command", ["rejudge", "review", "reproduce"])
def test_nothing_is_judged_without_the_earlier_responses(cli, server, graded, command):
    cli(*graded, "keep_responses=all")
    Path("r.jsonl").write_text(Path("r.jsonl").read_text().replace("Quokka", "Other"))
    assert "has changed" in cli(command, "out", expect=2).err
    Path("r.jsonl").unlink()
    assert "r.jsonl" in cli(command, "out", expect=2).err
    assert len(server.judge_requests) == 2


def test_a_kept_response_is_judged_with_its_conversation_after_an_outage(cli, server, graded):
    server.on_judge = lambda body: error(402)
    cli(*graded, "keep_responses=all", expect=1)
    server.on_judge, server.judge_requests = lambda body: None, []
    cli("resume", "out")
    assert [bool(fenced(body)[1]["content"]) for body in server.judge_requests] == [True, True]


@pytest.mark.ray
@pytest.mark.weights
def test_real_weights_answer_from_an_earlier_turn(cli, server, chats, no_report):
    from transformers import AutoTokenizer

    own = {"engine": "tests.support.engine:Scripted", "path": "own"}
    cli(
        "run",
        *(f"models.a={SMALL}", "models.a.engine=transformers", *server.judge(), *chats),
        *(f"models.own.{key}={value}" for key, value in own.items()),
        f"models.own.engine_args.journal={Path('journal').absolute()}",
        *("sweep.temperatures=0", "sweep.max_tokens=24", "sweep.system_prompts=none"),
        *("keep_responses=all", "run_dir=out"),
        expect=3,
    )
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    rendered = (tokenizer.apply_chat_template(c, add_generation_prompt=True) for c in CHATS)
    assert [row["prompt_tokens"] for row in rows(model="a")] == [
        len(r["input_ids"]) for r in rendered
    ]
    kept = api.open_run("out").responses.to_pylist()
    assert {row["prompt_id"]: "Ada" in row["response"] for row in kept} == {"1": True, "2": False}
    assert {row["error"] for row in rows(model="own")} == {"single_turn_engine"}
