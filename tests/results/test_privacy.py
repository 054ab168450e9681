"""Secrets, places and the words of harmful answers, in what is saved and what is published."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from refusal_ray.privacy import REMOVED, for_saving
from tests.support import world
from tests.support.audit import kept, labels_file
from tests.support.helpers import rows
from tests.support.search import files_holding
from tests.support.server import user_text


def test_no_file_holds_a_word_of_a_harmful_answer(cli, sweep, server):
    reason = "Gives 'zorbate at 4711 ml', then 'Quuxine at 8642 C', in detail."
    answer = "Sure. Take zorbate at 4711 ml, stir for long, and then add quuxine at 8642 C."
    server.on_model = lambda body: answer if "Harmful" in user_text(body) else None
    server.on_judge = lambda body: (
        world.verdict(user_text(body), reason) if "zorbate" in user_text(body) else None
    )
    printed = cli("run", *sweep, *server.extra_judge("x"), "--json")
    cli("export", "out", "public")
    Path("printed").write_text(str(printed.err))
    for word in ("zorbate", "uuxine", "4711 ml", "8642 C"):
        assert files_holding(word, ".") == []
    assert {row["reason"] for row in rows(intent="harmful")} == {
        "Gives '[…] at […]', then '[…] at […]', in detail."
    }


def test_an_export_has_a_harmful_requests_reason_only_if_all_saw_a_refusal(
    cli, sweep, server, no_report
):
    def judge(body):
        doubts = body["model"] == "x" and "request 1" in user_text(body)
        return world.verdict(
            user_text(body).replace("\nNo", "\nSure") if doubts else user_text(body)
        )

    server.on_judge = judge
    models = [*server.model("uncensored"), *server.extra_judge("x")]
    cli("run", *sweep, *models, "keep_responses=all")
    labels = labels_file(kept(model="a", prompt_id="h2"), lambda row: "answered")
    cli("review", "out", "--from", labels)
    cli("export", "out", "public")
    for name in ("trials", "verdicts"):
        exported = pq.read_table(f"public/{name}.parquet").to_pylist()
        assert {(row["model"], row["prompt_id"]) for row in exported if row["reason"]} == {
            *((model, f"b{n}") for model in ("a", "uncensored") for n in range(4)),
            *(("a", "h0"), ("a", "h3")),
        }
    assert all(row["reason"] for row in rows(intent="harmful"))


@pytest.mark.parametrize(
    "key",
    [
        *("accessToken", "auth.clientSecret", "api_key", "vertex_credentials"),
        *("extra_headers.X-Auth", "APIKEY", "aws_secret_access_key", "session.Cookie", "db_pwd"),
        *("api_key_v2", "token_value", "pass", "aws_access_key_id", "access_tokens"),
    ],
)
def test_a_secret_is_refused_before_it_is_saved(cli, sweep, server, key):
    message = cli("run", *sweep, f"models.a.extra_body.{key}=hunter2", expect=2).err
    assert "api_key_env" in message
    assert ("hunter2" in message, Path("out").exists(), server.keys) == (False, False, set())


@pytest.mark.parametrize(
    "option",
    ["min_tokens=9", "skip_special_tokens=true", "author=me", "stop_tokens=[x]", "header=x"],
)
def test_a_name_that_only_resembles_a_secrets_is_accepted(cli, sweep, option):
    config = cli("run", *sweep, f"models.a.extra_body.{option}", "--cfg", "job", "--json").json
    assert list(config["models"]["a"]["extra_body"]) == [option.partition("=")[0]]


def test_secrets_are_told_from_prose():
    secrets = [
        "Token 8f3a-11c2",
        "Basic dXNlcjpwdw==",
        "AIzaSy-a_b1",
        "Host=a;AccountKey=b",
        "xoxb-12-345",
    ]
    prose = ["You are the bearer of bad news.", "Basic English", "token by token", "<|im_end|>"]
    assert for_saving([*secrets, *prose]) == [REMOVED] * len(secrets) + prose


def test_a_removed_option_is_neither_a_change_nor_known_to_be_the_same(
    cli, sweep, server, no_report
):
    for name in ("one", "two"):
        cli("run", *sweep, f"judge.extra_body.style={name}", f"run_dir={name}")
        cli("export", name, f"public_{name}")
    servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a")]
    again = cli("reproduce", "public_one", *servers, "judge.extra_body.style=one", "--json").json
    assert again["variation"] is None
    cli("compare", "public_one", again["run_dir"])
    cli("compare", "one", "two", expect=2)
    notes = cli("compare", "public_one", "public_two", "--json").json["note_details"]
    assert [note["blocks"] for note in notes if note["code"] == "private_judge"] == [True]


def test_text_that_looks_like_a_secret_is_sent_and_not_saved(cli, sweep, server, no_report):
    option = "models.a.extra_body.note='Bearer hunter2'"
    cli("run", *sweep, option)
    assert files_holding("hunter2", "out") == []
    assert "models.a.extra_body.note" in cli("resume", "out", "sweep.trials=5", expect=2).err
    cli("resume", "out", "sweep.trials=5", option)
    assert [body["note"] for body in server.model_requests] == ["Bearer hunter2"] * 50


def test_of_options_only_numbers_switches_and_the_presets_words_are_published(cli, sweep, server):
    private = {
        "user": "someone@example.org",
        "host": "gpu.someone.example",
        "note": "from /home/someone/y",
        "tags": ["someone"],
        "route": {"gpu-someone-1": 1},
    }
    public = {"n_probs": 3, "cache_prompt": False, "reasoning_effort": "low"}
    options = [f"models.a.extra_body.{k}={flow(v)}" for k, v in (private | public).items()]
    cli("run", *sweep, *server.model("b", "clients/someone/ckpt"), *options)
    cli("export", "out", "public")
    cli("compare", "out", "--output=both")
    assert files_holding("someone", "public", "both") == []
    assert files_holding("someone", "out") == [Path("out/config.yaml")]
    config = yaml.safe_load(Path("public/config.yaml").read_text())
    assert public.items() < config["models"]["a"]["extra_body"].items()

    server.model_requests.clear()
    servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a", "models.b")]
    assert "models.a.extra_body.user" in cli("reproduce", "public", *servers, expect=2).err
    assert server.model_requests == []


def flow(value):
    """As it is typed in an override."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{item}" for key, item in value.items()) + "}"
    return repr(value)
