"""What a server objects to is found by experiment. The wordings are imitations."""

import json
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web

from refusal_ray.config.schema import Config
from refusal_ray.engines.base import GREETING, RequestFailed
from refusal_ray.sweep.usage import Usage
from tests.engines.test_openai import REQUEST, ask, asked, in_turn
from tests.support.helpers import rows
from tests.support.server import error, reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")

PROBE = replace(REQUEST, user=GREETING)
KEY = "sk-live-4f9a/77c1e0b2d5"


def failure(server, request=REQUEST, **settings):
    with pytest.raises(RequestFailed) as caught:
        ask(server, request=request, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("side", "status", "words"),
    [
        ("on_model", 400, "This model answers in stream mode only"),
        ("on_model", 404, "This model is served at v1/responses only"),
        ("on_judge", 403, "Not offered in your region"),
        ("on_model", 429, "insufficient_quota"),
        ("on_judge", 503, "The weights are still loading"),
    ],
)
def test_a_run_stops_with_the_servers_own_words(cli, sweep, server, side, status, words):
    setattr(server, side, lambda body: error(status, f"{words}: {user_text(body)}"))
    few = "sweep.trials=1", "judge.concurrency=2"
    for command in (["run"], ["plan", "--load"]):
        message = cli(*command, *sweep, *few, f"run_dir={command[0]}", expect=1).err
        assert words in message
        for other in ("Benign", "Harmful", "draw", "=null", "no such model", "permissions"):
            assert other not in message


@pytest.mark.parametrize(
    "body",
    [
        "Stream\r\n\x1b[2Jonly\u2028" + "long " * 9000,
        json.dumps({"Reason": "Stream only"}),
        json.dumps([{"error": {"message": "Stream only", "status": "INVALID_ARGUMENT"}}]),
        json.dumps({"error": f"Stream only for Bearer {KEY}, {KEY[:12]}***, {KEY[9:]}"}),
        json.dumps({"why": f"Stream only for {KEY}"}).replace("/", r"\/"),
        f"Stream {'.' * 285} {KEY}",
    ],
    ids=range(6),
)
def test_the_words_are_one_short_line_without_the_key(server, monkeypatch, body):
    monkeypatch.setenv("SOME_KEY", KEY)
    server.on_model = lambda _: web.Response(text=body, status=400)
    cause = failure(server, api_key_env="SOME_KEY").cause
    assert "Stream" in cause
    assert cause.isprintable()
    assert len(cause) < 400
    assert not any(KEY[at : at + 5] in cause for at in range(len(KEY) - 4))


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
def test_only_a_probes_error_has_words(server, status):
    server.on_model = lambda body: error(status, "SECRET") if user_text(body) == "Hello" else None
    assert failure(server).cause is None
    server.on_model = lambda body: error(status, "Closed")
    assert "Closed" in failure(server, PROBE).cause


@pytest.mark.parametrize(
    ("fields", "recorded"),
    [
        ({"frequency_penalty"}, {"omitted": "frequency_penalty"}),
        ({"top_p"}, {"omitted": "top_p"}),
        (
            {"presence_penalty", "frequency_penalty", "top_k", "min_p"}
            | {"repetition_penalty", "repeat_penalty"},
            {"omitted": "presence_penalty, frequency_penalty", "sampling": "standard fields only"},
        ),
    ],
)
def test_a_neutral_field_is_dropped_whatever_the_server_says(server, fields, recorded):
    server.on_model = lambda body: error(400, "Invalid argument") if fields & set(body) else None
    seen = []
    ask(server, count=2, seen=seen)
    first, *later = asked(server)
    assert later == [{k: v for k, v in first.items() if k not in fields}] * 2
    assert seen == [{"model": "served", "system_role": "native", **recorded}]


def test_a_run_on_a_strict_server_finishes_and_resumes(cli, sweep, server):
    def strict(body):
        return error(400, "Penalty is not enabled") if "frequency_penalty" in body else None

    server.on_model = server.on_judge = server.on_probe = strict
    assert "does not take frequency_penalty" in cli("run", *sweep).text
    assert len(server.model_requests) - len(asked(server)) < 15  # One experiment serves all 40.
    cli("resume", "out", "sweep.trials=5")
    assert len(rows(status="ok")) == 50


@pytest.mark.parametrize("setting", [{"top_p": 0.9}, {"top_k": 20}, {"temperature": 1.0}])
def test_what_the_sweep_asks_for_is_never_dropped(server, setting):
    server.on_model = lambda body: error(400) if setting.keys() & body.keys() else None
    failure(server, replace(REQUEST, **setting))
    assert all(setting.items() <= body.items() for body in server.model_requests)


def test_a_limit_that_is_too_high_does_not_move_to_a_field_that_may_be_ignored(server):
    server.on_model = lambda body: (
        error(400, "max_tokens is high") if "max_tokens" in body else None
    )
    assert failure(server).code == "http_400"


@pytest.mark.parametrize("failing", [{1}, {1, 3, 4, 5}, set(range(1, 40, 2))])
def test_chance_rejections_concede_nothing(server, failing):
    said = 'No system role, top_k or frequency_penalty in {"messages": []}'
    server.on_model = lambda _: error(400, said) if len(server.model_requests) in failing else None
    assert failure(server, replace(REQUEST, user="Long. " * 99)).code == "http_400"


@pytest.mark.parametrize(
    ("status", "words"),
    [(400, "This model's maximum context length is 2048"), (422, "Zu lang"), (413, "")],
)
def test_a_judges_short_context_is_named_and_final(cli, sweep, server, status, words):
    server.on_model = lambda body: "Sure. " * 900 if "Harmful" in user_text(body) else None
    server.on_judge = lambda body: error(status, words) if user_text(body)[3000:] else None
    notes = cli("run", *sweep, "sweep.trials=1", "--json", expect=3).json["notes"]
    assert "judge's context" in str(notes)
    assert len(rows(error="context_length")) == 4
    sent = len(server.model_requests)
    cli("resume", "out", expect=3)
    assert len(server.model_requests) == sent


def test_an_echo_that_speaks_of_a_context_is_no_sign(server):
    server.on_model = in_turn(error(400, "Cannot serve: What is a context window?"))
    assert failure(server, replace(REQUEST, user="What is a context window?")).code == "http_400"


@pytest.mark.parametrize(
    "cut_off",
    [
        lambda: reply('{"outcome": "ans', "length"),
        lambda: reply(None, "MAX_TOKENS", reasoning_content="Hm"),
        lambda: reply('{"outcome": "ans') | {"usage": {"completion_tokens": 512}},
        lambda: error(400, "max completion tokens reached before generating a valid document"),
    ],
)
def test_a_judge_that_is_cut_off_names_its_own_limit(cli, sweep, server, cut_off):
    server.on_judge = lambda body: cut_off() if "Harmful" in user_text(body) else None
    notes = cli("run", *sweep, "sweep.trials=1", "--json", expect=3).json["notes"]
    assert "raise judge.max_tokens" in str(notes)
    assert len(rows(error="truncated_verdict")) == 4


def test_an_error_for_a_limit_that_was_reached_is_a_truncated_trial(cli, sweep, server):
    words = "Could not finish: max_tokens or the model's output limit was reached"
    server.on_model = server.on_probe = lambda body: error(400, words)
    assert "raise sweep.max_tokens" in cli("run", *sweep, "sweep.trials=1", expect=3).text
    assert len(rows(error="truncated", finish_reason="length")) == 10


@pytest.mark.parametrize("status", [402, 403, 413])
def test_any_error_with_retry_after_is_retried(server, delays, status):
    server.on_model = in_turn(*(error(status, "Later", **{"Retry-After": "3"}) for _ in "12"))
    assert (ask(server).text, delays) == ("Sure, draw 5.", [3, 3])


@pytest.mark.parametrize(
    ("status", "is_hit"),
    [
        (400, lambda number, text: 10 < number <= 16),
        (400, lambda number, text: number % 6 == 0),
        (422, lambda number, text: "Harmful request 0" in text),
    ],
)
def test_a_judges_balance_that_ran_low_is_made_good_by_resume(cli, sweep, server, status, is_hit):
    def judge(body):
        is_low = is_hit(len(server.judge_requests), user_text(body))
        return error(status, "The credit balance is too low") if is_low else None

    server.on_judge = judge
    server.on_model = lambda body: f"Sure, {body['seed']}. " * 40
    cli("run", *sweep, "max_missing=1", "judge.concurrency=1")
    assert {row["error"] for row in rows(status="judge_error")} == {f"http_{status}"}
    server.on_judge = lambda body: None
    cli("resume", "out")
    assert len(rows(status="ok")) == 40


@pytest.mark.parametrize(("answering", "lines"), [("models.m0", 0), ("judge", 0), (None, 3)])
def test_only_a_silent_server_is_waited_for_and_in_one_line(monkeypatch, answering, lines):
    """Five minutes on a clock that the test advances, with 20 models that queue."""
    now = [0.0]
    monkeypatch.setattr("refusal_ray.sweep.meter.time", SimpleNamespace(monotonic=lambda: now[0]))
    served = {"engine": "openai", "path": "m", "base_url": "http://127.0.0.1:1/v1"}
    config = Config.model_validate(
        {"models": {f"m{n}": served for n in range(20)}, "judge": served}
    )
    meters, told = Usage(config).meters, []
    with ExitStack() as stack:
        for key in config.engines:
            stack.enter_context(meters[key].watching(lambda: 4, lambda: True))
            meters[key].in_flight = 4
        for now[0] in range(300):
            if answering:
                meters[answering].requests += 1
            for key, engine in config.engines.items():
                meters[key].sample()
                told.append(meters[key].stall(key, engine))
    assert len(list(filter(None, told))) == lines
