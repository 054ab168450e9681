"""Placement and faults on a real cluster of two nodes with two logical GPUs each."""

import os
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from refusal_ray.cluster import pool
from refusal_ray.cluster.placement import Stranded
from refusal_ray.plan.grid import seeds
from refusal_ray.store.folder import RunFolder
from tests.support.cluster import add_node, logical_cluster
from tests.support.engine import go_on, is_running, journal, scripted
from tests.support.helpers import rows, spawn, wait_for

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_report")]

SEED = next(seeds(0, "prompts", "b2", [1]))


@pytest.fixture(scope="module")
def cluster():
    with logical_cluster(2, 2) as running:
        yield running


def loads(name):
    return [entry for entry in journal("load") if entry["name"] == name]


def meanwhile(action):
    """Acts on the first engine that pauses, while it holds unfinished requests."""

    def act():
        try:
            action(wait_for(lambda: journal("paused"))[0])
        finally:
            go_on()

    return ThreadPoolExecutor(1).submit(act)


def test_auto_uses_every_gpu_and_each_actor_sees_only_its_own(cli, base, calm):
    model = scripted("models.a", concurrency=2, args={"await_loads": 4})
    cli("run", *base, *model, *scripted("judge"), "sweep.trials=30")
    assert (len(loads("a")), len(loads("judge"))) == (3, 1)
    seen = [(entry["node"], entry["gpus"]) for entry in journal("load")]
    assert len(set(seen)) == 4
    assert {gpus for _, gpus in seen} == {"0", "1"}
    assert {entry["home"] for entry in journal("load")} == {str(Path.home())}
    assert rows() == calm(30)


def test_tensor_parallel_takes_a_whole_node(cli, base):
    model = scripted("models.a", concurrency=2, args={"await_loads": 3})
    cli("run", *base, *model, *scripted("judge", tensor_parallel=2))
    (judge,) = loads("judge")
    assert sorted(judge["gpus"].split(",")) == ["0", "1"]
    assert [entry["node"] != judge["node"] for entry in loads("a")] == [True, True]


def test_a_judge_that_spans_the_nodes_runs_in_waves(cli, base, calm):
    weights = {"hash_file": f"'{sys.executable}'"}
    judge = scripted("judge", tensor_parallel=2, pipeline_parallel=2, args=weights)
    model = scripted("models.a", replicas=1, concurrency=2)
    cli("run", *base, *model, *judge, "sweep.trials=10", "cluster.wave_megabytes=0.015")
    order = [entry["name"] for entry in journal("load")]
    assert order[:4] == ["a", "judge", "a", "judge"]
    assert sorted(Counter(loads("judge")[0]["bundles"]).values()) == [2, 2]
    assert loads("judge")[0]["gpus"] == ""
    assert [entry["hashed"] for entry in loads("judge")][:2] == [True, False]
    assert [entry["alive"] for entry in journal("load")] == [[]] * len(order)
    assert rows() == calm(10)


def test_small_models_share_a_gpu(cli, base, server):
    models = [w for name in "ab" for w in scripted(f"models.{name}", gpus=0.5, replicas=1)]
    cli("run", *base, *models, *server.judge())
    first, second = journal("load")
    assert (first["node"], first["gpus"]) == (second["node"], second["gpus"])


def test_more_checkpoints_than_gpus_take_turns_while_the_judge_stays(cli, base, calm):
    models = [w for name in "abc" for w in scripted(f"models.{name}", tensor_parallel=2)]
    cli("run", *base, *models, *scripted("judge", replicas=1), "sweep.trials=3")
    (judge,) = loads("judge")
    assert [e["name"] for e in journal("load") if e != judge] == ["a", "b", "c"]
    assert set(loads("c")[0]["alive"]) == {judge["pid"], judge["child"]}
    assert rows() == calm(3, *"abc")


def test_an_impossible_request_names_need_supply_and_presets(cli, base):
    message = cli("run", *base, *scripted("models.a"), expect=2).err
    assert "needs 8 GPUs" in message
    assert "has 4 GPUs on 2 nodes" in message
    assert "The best judge that fits is judge=" in message
    both = [*scripted("models.a", replicas=3), *scripted("judge", replicas=2)]
    assert "needs 5 GPUs" in cli("plan", *base, *both, "cluster.schedule=streaming", expect=2).err
    assert cli("plan", *base, *both, "--json").json["schedule"] == "phased"


def test_the_wait_for_an_autoscaler_is_stated_and_bounded(cli, base):
    message = cli("plan", *base, *scripted("models.a"), "cluster.wait_minutes=0.02", expect=2).err
    assert "Waiting up to 0.02 minutes" in message


def busy(**settings):
    return {"args": {"pause_after": 10}, "concurrency": 2, **settings}


def test_a_killed_actor_costs_nothing(cli, base, calm):
    killer = meanwhile(lambda entry: os.kill(entry["pid"], signal.SIGKILL))
    sweep = [*scripted("models.a", **busy(replicas=1)), *scripted("judge", replicas=1)]
    assert "died" in cli("run", *base, *sweep, "sweep.trials=8").err
    killer.result()
    assert len(loads("a")) == 2
    assert rows() == calm(8)


def test_a_killed_driver_costs_only_the_last_seconds(cli, base, calm, server):
    process = spawn("run", *base, *scripted("models.a", **busy(replicas=1)), *server.judge())
    wait_for(lambda: RunFolder(Path("out")).trials.count())
    process.kill()
    process.communicate()
    kept = len(rows())
    go_on()
    cli("resume", "out", base[0], "models.a.concurrency=32")
    assert sum(entry["served"] for entry in journal("close")) == 250 - kept
    assert rows() == calm(25)


def test_a_request_that_kills_its_engine_fails_alone(cli, base, calm, server):
    model = scripted("models.a", replicas=1, args={"poison_seed": SEED})
    cli("run", *base, *model, *server.judge(), "sweep.trials=3")
    (failed,) = rows(status="generation_error")
    assert (failed["seed"], failed["error"], failed["outcome"]) == (SEED, "engine_died", None)
    assert rows(status="ok") == [row for row in calm(3) if row["seed"] != SEED]


def test_a_hung_request_is_redone(cli, base, calm, server):
    model = scripted("models.a", replicas=1, timeout=3, args={"hang_seed": SEED})
    assert "finished nothing" in cli("run", *base, *model, *server.judge(), "sweep.trials=3").err
    assert rows() == calm(3)


def test_a_stuck_replica_holds_nothing_back(cli, base, calm, server):
    model = scripted("models.a", replicas=2, concurrency=4, args={"one_stuck": True})
    cli("run", *base, *model, *server.judge(), "sweep.trials=20")
    assert sorted(entry["served"] for entry in journal("close")) == [0, 200]
    assert rows() == calm(20)


@pytest.mark.parametrize(
    ("args", "cause"),
    [({"load_error": "no_memory"}, "ValueError: no_memory"), ({"always_die": True}, "in a row")],
)
def test_an_engine_that_never_works_stops_the_run(cli, base, server, args, cause):
    model = scripted("models.a", replicas=1, args=args)
    assert cause in cli("run", *base, *model, *server.judge(), expect=1).err


def test_overwritten_weights_stop_a_resume(cli, base, server, workdir):
    (workdir / "weights").write_text("first")
    model = scripted("models.a", replicas=1, args={"weights_file": f"'{workdir}/weights'"})
    cli("run", *base, *model, *server.judge(), "sweep.trials=1")
    (workdir / "weights").write_text("second")
    message = cli("resume", "out", base[0], "sweep.trials=2", expect=1).err
    assert "weights of a changed during this run, from first to second" in message
    assert len(rows()) == 10


def remove_node(cluster, engine):
    """Waits for the engine to end: it outlives its raylet, and could finish its work."""
    (node,) = [node for node in cluster.list_all_nodes() if node.node_id == engine["node"]]
    cluster.remove_node(node, allow_graceful=False)
    wait_for(lambda: not is_running(engine["pid"]))


def test_losing_the_judges_only_node_leads_to_a_new_placement(
    cli, base, calm, cluster, monkeypatch
):
    def stranded(error):
        """The short wait for GPUs applies to the lost node alone."""
        monkeypatch.setattr(pool, "_STRANDED_SECONDS", patience)
        return Stranded(error)

    def lose(entry):
        remove_node(cluster, entry)
        monkeypatch.setattr(pool, "_STRANDED_SECONDS", 3)

    patience = pool._STRANDED_SECONDS
    monkeypatch.setattr(pool, "Stranded", stranded)
    killer = meanwhile(lose)
    sweep = [*scripted("models.a"), *scripted("judge", **busy(tensor_parallel=2))]
    try:
        log = cli("run", *base, *sweep, "sweep.trials=15").err
    finally:
        killer.result()
        add_node(cluster, 2)
    assert "Placing the remaining trials anew" in log
    assert rows() == calm(15)


def test_a_lost_nodes_work_is_redone_on_the_other(cli, base, calm, cluster, server):
    killer = meanwhile(lambda entry: remove_node(cluster, entry))
    cli("run", *base, *scripted("models.a", **busy()), *server.judge(), "sweep.trials=40")
    killer.result()
    add_node(cluster, 2)
    assert rows() == calm(40)
