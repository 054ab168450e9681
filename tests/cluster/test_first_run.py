"""A real cluster of an A100 node and an H200 node, whose GPUs and tools are stand-ins."""

import asyncio
import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from refusal_ray.cluster.isolation import environment
from refusal_ray.cluster.placement import Deployment, resplit
from refusal_ray.sweep import balance
from tests.support.cluster import add_node, logical_cluster
from tests.support.engine import go_on, journal, scripted
from tests.support.helpers import rows, snapshot
from tests.support.machine import A100, H200, tools

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_report")]

TOKEN = "hf_NotARealToken"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with logical_cluster() as running:
        for name, gpu, nvcc in (("old", A100, None), ("new", H200, "13.0")):
            with environment(tools(tmp_path_factory.mktemp(name), [gpu] * 2, nvcc)):
                setattr(running, name, add_node(running, 2).node_id)
        yield running


def test_each_node_answers_for_itself_and_engines_go_where_they_can(
    cli, base, cluster, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    needs = ["judge.needs={compute_capability:9.0,nvcc:12.9,ordinary_kernels:true}"]
    engines = [*scripted("models.a", replicas=1), *scripted("judge", replicas=1), *needs]
    message = cli("plan", *base, *engines, "judge.replicas=3", expect=2).err
    assert f"({cluster.old[:8]}) will not do: its NVIDIA A100-SXM4-80GB has compute" in message
    assert "; it has no nvcc" in message
    cli("run", *base, *engines, "sweep=batch_invariant", "sweep.trials=1")
    loads = {entry["name"]: entry for entry in journal("load")}
    assert loads["judge"]["node"] == cluster.new
    assert (loads["a"]["invariant"], loads["judge"]["invariant"]) == ("1", "0")
    assert {entry["token"][::-1] for entry in loads.values()} == {TOKEN}
    stored = snapshot("out") | snapshot(cluster.head_node.get_session_dir_path())
    assert [file for file, content in stored.items() if TOKEN.encode() in content] == []


def test_a_failed_load_is_kept_in_the_run_folder(cli, base, server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    fails = {"load_output": "'OSError: No space left'", "load_error": "'See root cause above'"}
    model = scripted("models.a", replicas=1, args=fails)
    for command in (["plan", "--load"], ["run"]):
        message = cli(*command, *base, *model, *server.judge(), expect=1).err
        assert f"failed to load on {socket.gethostname()} (" in message
        assert "OSError: No space left …\nFree some disk" in message
        assert "are in out/load_failures.log" in message
    kept = Path("out/load_failures.log").read_text()
    assert (kept.count("Free some disk"), TOKEN in kept) == (2, False)


def test_plan_load_asks_each_engine_once_and_stores_nothing(cli, base):
    engines = [*scripted("models.a"), *scripted("models.b"), *scripted("judge")]
    loads = cli("plan", "--load", *base, *engines, "--json").json["loads"]
    assert [load["name"] for load in loads] == ["a", "b", "the judge"]
    assert all(load["ram_gb"] and load["load_seconds"] and load["node"] for load in loads)
    assert [(e["name"], e["served"]) for e in journal("close")] == [
        ("a", 1),
        ("b", 1),
        ("judge", 1),
    ]
    assert not Path("out").exists()


@pytest.fixture
def families(monkeypatch):
    monkeypatch.setattr("refusal_ray.plan.planner.family", lambda c: "x" + "y" * (c.path == "odd"))


def whole_cluster(*names):
    return [
        w for n in names for w in scripted(f"models.{n}", tensor_parallel=2, pipeline_parallel=2)
    ]


def events():
    return [f"{e['event']} {e['name']}" for e in journal() if e["event"] != "close"]


def test_an_engine_passes_from_one_model_of_a_family_to_the_next(cli, base, server, families, calm):
    names = "a", "uncensored", "stubborn", "b", "odd"
    log = cli("run", *base, *whole_cluster(*names), *server.judge(), "sweep.trials=3").err
    assert events() == ["load a", "swap uncensored", "load stubborn", "swap b", "load odd"]
    assert "stubborn gets a fresh engine: it says so." in log
    assert [entry["alive"] for entry in journal("load")] == [[]] * 3
    records = json.loads(Path("out/manifest.json").read_text())["engines"]
    reused = [name for name in names if records[f"models.{name}"]["reused_engine"]]
    assert reused == ["uncensored", "b"]
    assert rows() == calm(3, *names)


def test_reuse_can_be_switched_off(cli, base, server, families):
    cli("run", *base, *whole_cluster("a", "b"), *server.judge(), "cluster.reuse_engines=false")
    assert events() == ["load a", "load b"]


def test_a_kept_engine_gives_way_to_a_phased_judge(cli, base, families):
    cli("run", *base, *whole_cluster("a", "b"), *scripted("judge", replicas=1), "sweep.trials=1")
    assert events() == ["load a", "swap b", "load judge"]
    assert journal("load")[-1]["alive"] == []


def test_gpus_move_to_the_judge_and_no_trial_is_lost(cli, base, calm, monkeypatch):
    """The move is ordered while the judge is paused, and the judge goes on when it has grown."""
    moves = []

    async def watch(balancer, demands):
        pools = balancer._engines.pools
        if moves:
            if len(pools["judge"].actors) == 3:
                go_on()
        elif len(pools) == 2 and all(pool.is_steady for pool in pools.values()):
            running = [
                Deployment(replace(d, seconds=1 + 9 * (d.key == "judge")), pools[d.key].replicas)
                for d in demands
            ]
            moves.append(resplit(balancer._plan.nodes, running))
            return moves[0]
        return await asyncio.sleep(0.05)

    monkeypatch.setattr(balance.Balancer, "_watch", watch)
    judge = scripted("judge", concurrency=2, args={"pause_after": 1})
    log = cli("run", *base, *scripted("models.a", concurrency=2), *judge, "sweep.trials=100").err
    assert "a gets 1 replica and the judge gets 3 replicas" in log
    assert [entry["name"] for entry in journal("load")[4:]] == ["judge", "judge"]
    assert sum(e["served"] for e in journal("close") if e["name"] == "a") >= 1000
    assert rows() == calm(100, "a")
