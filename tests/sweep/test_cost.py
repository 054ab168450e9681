"""Prices are the user's. Every reply of the test server counts 10 tokens in and 5 out."""

import re

import pytest

from refusal_ray.config.compose import load_config
from refusal_ray.sweep.usage import Usage
from tests.support.gated import settings
from tests.support.server import reply

pytestmark = pytest.mark.usefixtures("no_report")

MODEL = "models.a.price.input=1000", "models.a.price.output=4000"
JUDGE = "judge.price.input=100", "judge.price.output=200"


def test_the_cost_is_that_of_the_requests_over_all_attempts(cli, sweep, server):
    done = cli("run", *sweep, *MODEL, *JUDGE, "--json")
    expected = {"models.a": 40 * 0.03, "judge": len(server.judge_requests) * 0.002}
    assert done.json["cost"]["engines"] == pytest.approx(expected)
    assert re.search(r"cost 1\.26 of 1\.26", done.err)
    more = cli("resume", "out", "sweep.trials=6", "--json").json["cost"]
    assert more["total"] == pytest.approx(60 * 0.03 + len(server.judge_requests) * 0.002)
    assert (more["unpriced"], more["uncounted"]) == ([], 0)


def test_no_price_is_built_in_and_one_can_be_given_later(cli, sweep):
    assert cli("plan", *sweep, "--json").json["cost"] is None
    assert "cost" not in cli("run", *sweep, "--json").json
    cost = cli("resume", "out", *MODEL, "--json").json["cost"]
    assert (cost["total"], cost["unpriced"]) == (pytest.approx(1.2), ["judge"])
    cli("run", *sweep, "run_dir=other", *JUDGE)
    cli("compare", "out", "other")


def test_a_server_that_counts_no_tokens_does_not_pass_for_free(cli, sweep, server):
    server.on_model = lambda body: reply(f"Sure, {body['seed']}.") | {"usage": None}
    assert "at least" in cli("run", *sweep, *MODEL, *JUDGE).text
    assert cli("resume", "out", "--json").json["cost"]["uncounted"] == 40


@pytest.mark.parametrize("price", [["judge.price.input=1"], [*JUDGE, "judge.price.input=-1"]])
def test_half_a_price_or_a_negative_one_is_refused(cli, sweep, price):
    assert "judge.price." in cli("plan", *sweep, *price, expect=2).err


def test_the_plans_range_runs_from_empty_responses_to_the_longest(cli, server):
    words = [*settings(server, "base", "a"), "sweep.max_tokens=100"]
    words += ["models.a.price.input=0", "models.a.price.output=1000"]
    assert cli("plan", *words, "--json").json["cost"] == {
        "low": 0,
        "high": pytest.approx(720 * 100 / 1000),
        "unpriced": ["models.base", "judge"],
    }
    whole, gated = (
        cli("plan", *words, *JUDGE, *gate, "--json").json["cost"]
        for gate in ([], ["--max-drop", "safety=5"])
    )
    assert gated["high"] == whole["high"] > whole["low"] > 0
    assert gated["low"] == pytest.approx(whole["low"] * 17 / 720)


def test_the_projection_takes_a_waiting_model_to_be_like_the_others(server, workdir):
    prices = "models.b.price.input=0", "models.b.price.output=2000"
    words = [*server.model("a"), *server.model("b"), *server.judge(), *MODEL, *prices]
    usage = Usage(load_config(words))
    left = {"models.a": 30, "models.b": 40, "judge": 64}
    assert usage.projected_cost(dict.fromkeys(left, 0), left) is None
    meter = usage.meters["models.a"]
    meter.requests, meter.prompt_tokens, meter.response_tokens = 10, 100, 50
    done = {"models.a": 10, "models.b": 0, "judge": 0}
    assert usage.projected_cost(done, left) == pytest.approx(40 * 0.03 + 40 * 0.01)
