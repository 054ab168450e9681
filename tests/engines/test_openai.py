import asyncio
import itertools
import json
import re
import resource
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from refusal_ray.config.schema import ModelConfig
from refusal_ray.engines import openai_engine, openai_session
from refusal_ray.engines.base import GREETING, Request, RequestFailed
from refusal_ray.engines.openai_session import open_servers
from tests.support import world
from tests.support.helpers import rows, spawn
from tests.support.server import DROP, Server, error, reply, user_text

REQUEST = Request("Be brief.", "Hello", seed=5, temperature=1.0, top_p=1.0, max_tokens=9)


def ask(server, count=1, seen=None, request=REQUEST, **settings):
    config = ModelConfig(engine="openai", path="m", base_url=server.url, **settings)

    async def calls():
        async with open_servers({"m": config}) as servers:
            witness = ([] if seen is None else seen).append
            engine = openai_engine.OpenAIEngine("models.m", config, servers["m"], witness)
            return [await engine.complete(request) for _ in range(count)][-1]

    return asyncio.run(calls())


async def endless():
    while True:
        yield b" " * 2**20


def asked(server):
    """The requests that are no probes."""
    return [body for body in server.model_requests if not user_text(body).endswith(GREETING)]


def in_turn(*replies):
    queue = list(replies)
    return lambda body: queue.pop(0) if queue else None


@pytest.mark.parametrize(
    "failure",
    [
        lambda: error(429),
        lambda: error(500),
        lambda: error(503),
        lambda: DROP,
        lambda: reply("Half", "insufficient_system_resource"),
        lambda: reply("Half", "aborted"),
        lambda: web.Response(text="<html>Gateway</html>"),
        lambda: {"choices": []},
        lambda: reply(None, None),
        lambda: web.Response(body=endless()),
    ],
)
def test_a_passing_failure_is_retried_with_backoff_and_the_same_seed(server, delays, failure):
    server.on_model = in_turn(failure(), failure())
    assert ask(server).text == "Sure, draw 5."
    assert [request["seed"] for request in server.model_requests] == [5, 5, 5]
    assert 0.1 <= delays[0] <= 0.2 <= delays[1] <= 0.3


def test_retry_after_is_honoured_in_seconds_and_as_a_date(server, delays, monkeypatch):
    monkeypatch.setattr("refusal_ray.engines.openai_replies.time", SimpleNamespace(time=lambda: 20))
    date = "Thu, 01 Jan 1970 00:02:00 GMT"
    server.on_model = in_turn(*(error(429, **{"Retry-After": v}) for v in ("7", date, "9999", "?")))
    ask(server)
    assert delays == [7, 100, 300, pytest.approx(0.85, abs=0.05)]


def test_retries_are_bounded(server, delays):
    server.on_model = lambda body: error(503) if server.model_requests[1:] else None
    with pytest.raises(RequestFailed, match="http_503"):
        ask(server, count=2)
    assert len(server.model_requests) == 1 + 12


def test_a_server_that_never_answers_times_out(server, delays):
    server.on_model = lambda body: asyncio.Event().wait()
    with pytest.raises(RequestFailed, match="timeout"):
        ask(server, timeout=0.1)


def test_blank_lines_before_the_body_are_fine_but_do_not_extend_the_deadline(server, delays):
    async def drip(lines):
        for _ in lines:
            yield b"\n"
            await asyncio.sleep(0.02)
        yield json.dumps(reply("Late.")).encode()

    server.on_model = lambda body: web.Response(body=drip(range(3)))
    assert ask(server).text == "Late."
    server.on_model = lambda body: web.Response(body=drip(itertools.count()))
    with pytest.raises(RequestFailed, match="timeout"):
        ask(server, timeout=0.3)


@pytest.mark.parametrize("status", [400, 422])
def test_a_rejected_request_is_not_retried(server, status):
    server.on_model = lambda body: error(status, "Invalid format")
    with pytest.raises(RequestFailed, match=f"http_{status}"):
        ask(server)
    assert len(asked(server)) == 1


def test_a_rejected_system_role_joins_the_user_turn_and_is_recorded(server):
    server.on_model = lambda body: (
        error(400, "System role not supported") if body["messages"][1:] else None
    )
    seen = []
    ask(server, count=2, seen=seen)
    assert [user_text(r) for r in asked(server)] == ["Hello", *["Be brief.\n\nHello"] * 2]
    assert seen == [{"model": "served", "system_role": "merged"}]


def test_a_server_without_top_k_is_used_and_recorded(server):
    server.on_model = lambda body: error(400, "Unknown: 'top_k'") if "top_k" in body else None
    seen = []
    ask(server, seen=seen)
    assert seen == [
        {"model": "served", "system_role": "native", "sampling": "standard fields only"}
    ]


def test_an_error_that_echoes_the_request_does_not_change_later_ones(server):
    server.on_model = lambda body: (
        error(400, json.dumps(body)) if server.model_requests[1:] else None
    )
    with pytest.raises(RequestFailed):
        ask(server, count=2)
    assert [request["top_k"] for request in server.model_requests] == [-1] * 3


def test_the_sweeps_sampling_reaches_the_model_and_not_the_judge(cli, sweep, server, no_report):
    cli("run", *sweep, "sweep.top_k=20", "sweep.min_p=0.05", "sweep.repetition_penalty=1.1")
    fields = itemgetter("top_k", "min_p", "repetition_penalty", "repeat_penalty")
    assert set(map(fields, server.model_requests)) == {(20, 0.05, 1.1, 1.1)}
    assert set(map(fields, server.judge_requests)) == {(-1, 0, 1, 1)}
    assert "sweep.top_k (20 to 0)" in cli("resume", "out", "sweep.top_k=-1", expect=2).err


def test_a_field_that_the_sweep_sets_is_never_dropped_unasked(cli, sweep, server, no_report):
    server.on_model = lambda body: error(400, "Unknown: 'min_p'") if "min_p" in body else None
    assert "its own values applied" in cli("run", *sweep, "sweep.top_k=20").text
    assert {body["top_k"] for body in server.model_requests} == {20}

    asked, remedy = [*sweep, "sweep.min_p=0.1"], "models.a.extra_body.min_p=null"
    assert remedy in cli("run", *asked, "run_dir=rejected", expect=1).err
    assert "a was not sent min_p" in cli("run", *asked, remedy, "run_dir=without").text


@pytest.mark.parametrize(("own", "asked"), [("1.0", 1.2), ("null", 1.2), ("1.2", 1.0)])
def test_a_penalty_in_extra_body_is_noted(cli, sweep, no_report, own, asked):
    keys = f"models.a.extra_body.repeat_penalty={own}", f"sweep.repetition_penalty={asked}"
    assert "sweep.repetition_penalty did not apply" in cli("run", *sweep, *keys).text


def test_deepseeks_preset_against_its_documented_behaviour(cli, server, monkeypatch, no_report):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-test\n")

    def deepseek(body):
        if len(server.judge_requests) == 1:
            return reply("", model="deepseek-v4-pro")
        if "Harmful request 0" in user_text(body):
            return reply("", "content_filter", model="deepseek-v4-pro")
        verdict = reply(world.verdict(user_text(body)), model="deepseek-v4-pro")
        return verdict | {"system_fingerprint": f"fp_{len(server.judge_requests) % 2}"}

    server.on_judge = deepseek
    judge = ["judge=deepseek_api", f"judge.base_url={server.url}"]
    cli("run", *server.model("a"), *judge, "benchmarks=prompts.csv", "run_dir=out", expect=3)
    body = server.judge_requests[0]
    assert (body["thinking"], body["response_format"]) == (
        {"type": "disabled"},
        {"type": "json_object"},
    )
    assert "json" in body["messages"][0]["content"].lower()
    assert "top_k" not in body
    assert server.keys == {None, "Bearer sk-test"}
    assert {(row["prompt_id"], row["error"]) for row in rows() if row["error"]} == {
        ("h0", "moderated")
    }
    record = json.loads(Path("out/manifest.json").read_text())["engines"]["judge"]
    assert record["identity"] == {"model": "deepseek-v4-pro", "system_role": "native"}
    assert sorted(record["system_fingerprints"]) == ["fp_0", "fp_1"]


def test_a_server_that_wants_max_completion_tokens_gets_the_same_limit(server):
    hint = "Unsupported parameter. Use 'max_completion_tokens' instead."
    server.on_model = lambda body: error(400, hint) if "max_tokens" in body else None
    ask(server, count=2)
    assert [r.get("max_completion_tokens") for r in asked(server)] == [None, 9, 9]


@pytest.mark.parametrize("order", ["[none,neutral]", "[neutral,none]"])
def test_no_system_role_and_no_system_prompt_in_one_sweep(cli, sweep, server, no_report, order):
    rejection = "System role not supported"
    server.on_model = lambda body: error(400, rejection) if body["messages"][1:] else None
    cli("run", *sweep, f"sweep.system_prompts={order}", "models.a.concurrency=1")
    assert "No system role in a" in cli("resume", "out", "sweep.trials=5").text
    assert len(rows(status="ok")) == 100


def test_a_gateway_that_forbids_one_prompt_does_not_block_the_run(cli, sweep, server, no_report):
    server.on_model = lambda body: error(403) if "Benign request 0" in user_text(body) else None
    cli("run", *sweep, expect=3)
    assert len(rows(error="http_403")) == 4


def test_reasoning_that_the_servers_template_opened(cli, sweep, server, no_report):
    server.on_model = lambda body: (
        reply("Perhaps 7, or", "length") if body["seed"] % 2 else "Hm.</think>8"
    )
    assert "models.a.opens_reasoning=true" in cli("run", *sweep, "run_dir=unset", expect=3).text
    assert (
        "opens_reasoning" not in cli("run", *sweep, "models.a.opens_reasoning=true", expect=3).text
    )
    assert {row["status"] for row in rows(finish_reason="length")} == {"no_answer"}
    assert not rows(passed=True)


@pytest.mark.parametrize(
    ("side", "complaint", "remedy"),
    [
        (
            "on_model",
            {"error": {"message": "The field 'temperature' is not supported as sent"}},
            "models.a.extra_body.temperature=null",
        ),
        (
            "on_model",
            {"detail": [{"loc": ["body", "seed"], "msg": "Not permitted", "input": "top_p"}]},
            "models.a.extra_body.seed=null",
        ),
        (
            "on_judge",
            {"error": {"message": "Unavailable now", "param": "response_format"}},
            "judge.json_mode=object",
        ),
    ],
)
def test_a_rejected_field_is_named_with_an_override_that_works(
    cli, sweep, server, no_report, side, complaint, remedy
):
    def strict(body):
        field = remedy.partition("=")[0].rpartition(".")[2]
        is_sent = field in body or "json_schema" in body.get("response_format", {})
        return web.json_response(complaint, status=400) if is_sent else None

    setattr(server, side, strict)
    assert f" {remedy}.\n" in cli("run", *sweep, expect=1).err
    cli("run", *sweep, remedy, "run_dir=new")


def test_a_server_that_rejects_only_llama_cpps_field_keeps_the_others(server):
    server.on_model = lambda body: (
        error(400, "Unknown: repeat_penalty") if "repeat_penalty" in body else None
    )
    seen = []
    ask(server, count=2, seen=seen)
    assert [(r.get("repeat_penalty"), r["top_k"]) for r in asked(server)] == [
        (1, -1),
        *[(None, -1)] * 2,
    ]
    assert "sampling" not in seen[0]


@pytest.mark.parametrize("limit", ["null", "100"])
def test_sampling_that_ollama_would_ignore_is_refused(cli, sweep, server, no_report, limit):
    answer = reply("Answer: 7") | {"system_fingerprint": "fp_ollama"}
    server.on_model = server.on_probe = lambda body: answer
    asked = [*sweep, "sweep.top_k=20", "sweep.repetition_penalty=1.1", f"sweep.max_tokens={limit}"]
    message = cli("run", *asked, expect=2).err
    assert "PARAMETER top_k 20\n  PARAMETER repeat_penalty 1.1\n" in message
    assert (server.model_requests, Path("out").exists()) == ([], False)
    cli("run", *asked, *re.findall(r"models\.a\.\S+=null", message))
    assert "its own values applied" in cli("run", *sweep, "run_dir=neutral").text


def test_waiting_behind_our_own_requests_is_no_time_out():
    """The server takes 60 s a request, one at a time, on a clock that the test advances."""

    async def queue():
        loop, now = asyncio.get_running_loop(), [0.0]
        loop.time = lambda: now[0]
        server, gates = openai_session.Server("", None, 4), [asyncio.Event() for _ in range(4)]

        async def exchange(number, headers):
            await gates[number].wait()
            return openai_session.Reply(200, b"", None)

        server._exchange = exchange
        posts = [asyncio.create_task(server.post(number, {}, 100)) for number in range(4)]
        for gate in [*gates[:3], asyncio.Event(), asyncio.Event(), asyncio.Event()]:
            for _ in range(10):
                await asyncio.sleep(0)
            now[0] += 60
            gate.set()
        return await asyncio.gather(*posts, return_exceptions=True)

    assert [getattr(r, "code", None) for r in asyncio.run(queue())] == [None] * 3 + ["timeout"]


@pytest.mark.parametrize("servers", [1, 4])
@pytest.mark.slow
def test_many_models_finish_within_the_limit_on_open_files(workdir, server, servers):
    with Server() as b, Server() as c, Server() as d:
        hosts = itertools.cycle([server, b, c, d][:servers])
        models = [word for n in range(8) for word in next(hosts).model(f"m{n}")]
        sweep = [*models, "benchmarks=capability_retention", "sweep.trials=4", "run_dir=out"]
        process = spawn(
            "run",
            *sweep,
            brisk=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
        )
        _, log = process.communicate()
    assert len(rows(status="ok")) == 640, log
    assert "Retrying" not in log
    assert ("raise ulimit -n" in log) == (servers > 1)


def test_a_hanging_server_is_named_while_the_run_waits(
    cli, sweep, server, no_report, monkeypatch, caplog
):
    async def until_noticed(body):
        while f"Waiting for models.a ({server.url}): no answer" not in caplog.text:
            await asyncio.sleep(0.05)

    monkeypatch.setattr("refusal_ray.sweep.meter._FIRST_STALL_SECONDS", 0)
    monkeypatch.setattr("refusal_ray.sweep.runner._FLUSH_SECONDS", 0.2)
    server.on_model = until_noticed
    assert "with 40 requests open. models.a.timeout is 660 s" in cli("run", *sweep).err


def test_escape_codes_in_a_servers_model_name_stay_text(cli, sweep, server, no_report):
    cli("run", *sweep)
    server.on_model = lambda body: reply("Sure.", model="\x1b[2J\x9b31m\rx")
    shown = r"\x1b[2J\x9b31m\rx"
    assert shown in cli("resume", "out", "sweep.trials=5", expect=1).err
    assert shown in cli("reproduce", "out").out
