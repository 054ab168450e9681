import asyncio
import os
from concurrent.futures import Future
from contextlib import nullcontext

import pytest

from refusal_ray.cluster.actor import LoadFailed
from refusal_ray.cluster.dispatcher import Dispatcher, Workload
from refusal_ray.cluster.host import Envelope, Host, Loaded, Reply
from refusal_ray.cluster.pool import Spares, pooled
from refusal_ray.cluster.settings import PoolSettings
from refusal_ray.config.schema import ModelConfig
from refusal_ray.engines.base import Completion, Request
from refusal_ray.errors import RunError

DONE = Completion("Sure.", "stop")


def dispatcher(slots, workloads, jobs):
    subject, results = Dispatcher(slots), [Future() for _ in range(jobs)]
    holders = [Workload() for _ in range(workloads)]
    subject.workloads.update(holders)
    for seed, result in enumerate(results):
        subject.add(Request("", "", seed, 1, 1, 1), result)
    return subject, holders, results


def numbers(jobs):
    return [job.number for job in jobs]


def test_work_goes_out_in_whole_runs_and_up_to_a_window():
    subject, (first, second), _ = dispatcher(32, 2, 1000)
    assert numbers(subject.take(first, 0)) == list(range(64))
    assert numbers(subject.take(second, 0)) == list(range(64, 128))
    assert subject.take(first, 0) == []
    subject.finish(first, [(number, DONE) for number in range(16)], 1)
    assert len(subject.take(first, 1)) == 16


def test_little_work_is_spread_evenly():
    subject, workloads, _ = dispatcher(256, 4, 100)
    assert [len(subject.take(workload, 0)) for workload in workloads] == [25] * 4


def test_only_a_job_far_older_than_any_other_is_copied_and_only_once():
    subject, (slow, fast), results = dispatcher(1, 2, 2)
    subject.take(slow, 0), subject.take(fast, 0)
    subject.finish(fast, [(1, DONE)], 10)
    assert subject.take(fast, 15) == []
    assert numbers(subject.take(fast, 17)) == [0]
    subject.finish(fast, [(0, DONE)], 18)
    assert subject.take(fast, 99) == []
    subject.finish(slow, [(0, "engine_error")], 100)
    assert results[0].result() is DONE


def test_bystanders_of_a_killer_all_finish():
    subject, (workload,), results = dispatcher(8, 1, 10)
    for _ in range(40):
        jobs = numbers(subject.take(workload, 0))
        if 4 in jobs:
            subject.lose(workload, "engine_died")
            subject.workloads.add(workload := Workload())
        else:
            subject.finish(workload, [(number, DONE) for number in jobs], 0)
    assert [n for n, result in enumerate(results) if result.exception(0)] == [4]


def settings(config, **others):
    return PoolSettings("models.m", config, "", {}, cpu_share=0, load_seconds=60, **others)


class Instant:
    slots = 32

    def __init__(self, config):
        pass

    async def load(self):
        return {}

    async def complete(self, request):
        await asyncio.sleep(0)
        return DONE


def test_an_actor_returns_results_in_batches(monkeypatch):
    monkeypatch.setattr(
        "refusal_ray.cluster.host.create_engine", lambda config, *_: Instant(config)
    )
    monkeypatch.setattr("refusal_ray.cluster.host._discard_output", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    subject, (workload,), results = dispatcher(32, 1, 3200)
    host, envelope = Host(), Envelope()

    async def calls():
        await host.load(settings(ModelConfig(path="m", concurrency=32)), envelope.key)
        for count in range(3200):
            jobs = [(job.number, job.request) for job in subject.take(workload, 0)]
            if not workload.jobs:
                return count
            reply = envelope.open(await host.exchange(envelope.seal(jobs)))
            subject.finish(workload, reply.results, 0)
        return None

    assert asyncio.run(calls()) <= 3200 / 16
    assert all(result.done() for result in results)


@pytest.mark.parametrize(("context", "is_enough"), [(None, True), (600, True), (48, False)])
def test_a_context_that_memory_has_shortened_must_hold_the_run(monkeypatch, context, is_enough):
    monkeypatch.setattr(Instant, "shortened_context", context, raising=False)
    monkeypatch.setattr("refusal_ray.cluster.host.create_engine", lambda *_: Instant(None))
    monkeypatch.setattr("refusal_ray.cluster.host._discard_output", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with nullcontext() if is_enough else pytest.raises(ValueError, match="context of 48 tokens"):
        asyncio.run(Host().load(settings(ModelConfig(path="m"), least_context=600), Envelope().key))


def test_a_job_that_was_copied_is_not_sent_again_when_its_first_replica_dies():
    subject, (stalled, idle), results = dispatcher(1, 2, 2)
    subject.take(stalled, 0), subject.take(idle, 0)
    subject.finish(idle, [(1, DONE)], 1)
    assert numbers(subject.take(idle, 60)) == [0]
    subject.lose(stalled, "engine_died")
    assert subject.take(idle, 61) == []
    subject.finish(idle, [(0, DONE)], 62)
    assert results[0].result() is DONE


GOOD, BAD = (("good", 1.0),), (("bad", 1.0),)


@pytest.fixture
def events(monkeypatch):
    """What happens to actors that stand in for Ray's. On the node "bad", none can load."""
    happened = []

    class Actor:
        def __init__(self, gpus):
            self.gpus, self.node = gpus, gpus[0][0]

        async def start(self, avoided):
            pass

        async def load(self, settings):
            happened.append(f"load {self.node}")
            if self.gpus == BAD:
                raise LoadFailed("It died.", "", is_worth_retrying=True)
            return Loaded({}, 1, {})

        async def swap(self, settings):
            happened.append(f"swap {self.node}")
            return Loaded({}, 1, {})

        async def exchange(self, jobs, patience):
            return Reply([(number, DONE) for number, _ in jobs], False, 0.0)

        async def end(self):
            happened.append(f"end {self.node}")

    monkeypatch.setattr("refusal_ray.cluster.pool.Actor", Actor)
    return happened


async def ask_a_pool(replicas, spares, family=None):
    given = settings(ModelConfig(path="m"), family=family)
    async with pooled(given, replicas, lambda identity: None, spares) as pool:
        assert await pool.complete(Request("", "", 0, 1, 1, 1)) is DONE
        return pool.replicas


def test_a_replica_that_cannot_load_is_dropped_and_the_last_one_stops_the_run(events):
    assert asyncio.run(ask_a_pool([BAD, GOOD], Spares())) == (GOOD,)
    assert events == ["load bad", "end bad"] * 3 + ["load good", "end good"]
    with pytest.raises(ExceptionGroup) as raised:
        asyncio.run(ask_a_pool([BAD], Spares()))
    assert raised.group_contains(RunError)


def test_an_idle_actor_is_kept_only_while_its_family_is_wanted(events):
    async def two_models():
        spares = Spares()
        await ask_a_pool([GOOD], spares, "llama")
        await spares.keep_only([("llama", GOOD)])
        await ask_a_pool([GOOD], spares, "llama")
        await spares.keep_only([("qwen", GOOD)])

    asyncio.run(two_models())
    assert events == ["load good", "swap good", "end good"]
