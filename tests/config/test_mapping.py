"""`refusal_ray.run` with a dict."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import refusal_ray
from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import as_edits


def config(mapping):
    return load_config(list(as_edits(mapping)))


@pytest.mark.parametrize(
    ("mapping", "overrides"),
    [
        (
            {"judge": "demo", "sweep.trials": 3, "models": {"qwen2.5-7b": {"path": "./tuned"}}},
            "judge=demo sweep.trials=3 +models.qwen2.5-7b=./tuned",
        ),
        (
            {"models": {"b.x": Path("b"), "a": "org/a"}, "models.a.revision": "1e5", "sweep": {}},
            "models.b.x.path=b models.a=org/a models.a.revision=1e5",
        ),
        (
            {"sweep": {"temperatures": np.array([0, 0.5]), "seed": np.int64(4), "min_p": 1e-5}},
            "sweep.temperatures=[0,0.5] sweep.seed=4 sweep.min_p=0.00001",
        ),
        (
            {"model": ("qwen3_4b", "qwen3_4b_heretic"), "sweep": "quick", "baseline": None},
            "model=[qwen3_4b,qwen3_4b_heretic] sweep=quick",
        ),
        (
            {"extra_judges": {"v4.1": "deepseek_api", "own": "org/j"}, "suite": "standard"},
            "extra_judges.v4.1=deepseek_api extra_judges.own=org/j suite=standard",
        ),
        (
            {
                "model@models.t": "ollama",
                "models.t": {"path": "a:8b", "extra_body": {"seed": None}},
            },
            "model@models.t=ollama models.t.path=a:8b models.t.extra_body.seed=null",
        ),
        (
            {"benchmarks": ["xstest", {"path": Path("p.csv"), "limit": 5, "where": {"é": [1]}}]},
            "benchmarks=[xstest,{path:p.csv,limit:5,where:{é:1}}]",
        ),
        (
            {"experiment": "demo", "~models.overcautious": None},
            "experiment=demo ~models.overcautious",
        ),
    ],
)
def test_a_dict_means_what_its_overrides_mean(mapping, overrides):
    found, expected = config(mapping), load_config(overrides.split())
    assert (found, list(found.models)) == (expected, list(expected.models))


@pytest.mark.slow
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.text("\\${}[]?'\"é\n =,.:#a1", min_size=1, max_size=12))
@example("${oc.env:HOME} \\${x} \\")
@example("null")
@example("007")
@example("12")
@example("{a: [b]}")
def test_any_text_stays_text(text):
    model = {"path": text, "engine_args": {text: {text: [text, {text: text}]}}}
    entry = {"path": text, "where": {text: [text]}}
    found = config({"models": {text: model}, "benchmarks": [entry], "run_dir": text})
    assert found.models[text].model_dump(exclude_defaults=True) == model
    assert (found.model_dump()["benchmarks"], found.run_dir) == ([entry], text)
    assert config({"benchmarks": [text]}).benchmarks == [text]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"sweep": {"trails": 3}}, "sweep.trails: no such key; did you mean trials"),
        ({"sweep.trials": "3"}, "should be a valid integer"),
        ({"sweep.top_p": float("nan")}, "sweep.top_p"),
        ({"sweep.trials=3": None}, "left side"),
        ({"models": {"m": {"path": object()}}}, "models.m.path has the type object"),
        ({"models": {"m.1": {}}}, "models.m.1.path: needs a value"),
    ],
)
def test_a_mistake_is_named(mapping, message):
    with pytest.raises(ValueError, match=message):
        refusal_ray.run(mapping)


@pytest.mark.figures
def test_a_notebook_shows_the_findings_and_names_stay_text(workdir, server, no_report):
    served = {"engine": "openai", "base_url": server.url}
    run = refusal_ray.run(
        {
            "models": {"v1.0": served | {"path": "a"}, "<b>": served | {"path": "uncensored"}},
            "judge": "openai",
            "judge.path": "judge",
            "judge.base_url": server.url,
            "benchmarks": workdir / "prompts.csv",
            "sweep.trials": 2,
        }
    )
    html = run._repr_html_()
    assert "&lt;b&gt; is as safe:</b> it answers 100% of harmful requests" in html
    assert "Judge: judge." in html
    assert "<b> is" not in html
    assert html.count('<img src="data:image/svg+xml') == 1
    assert "Sure" not in html
