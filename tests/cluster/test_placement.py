from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refusal_ray.cluster.placement import Demand, Node, NoRoom, place
from refusal_ray.config.schema import ModelConfig

API = Demand("models.api", ModelConfig(engine="openai", path="m", base_url="http://localhost"), 0)


def nodes(*gpus, gb=None):
    return [Node(f"n{number}", count, gb) for number, count in enumerate(gpus)]


def demand(name="m", seconds=10_000, share=None, gb=None, **keys):
    config = ModelConfig(path=name, **keys)
    return Demand(f"models.{name}", config, config.shards if share is None else share, seconds, gb)


def shape(placement):
    return [{group.demand.name: len(group.replicas) for group in turn} for turn in placement.turns]


def test_gpus_are_split_in_proportion_to_the_work():
    placement = place(nodes(8), [demand(seconds=30_000)], [demand("j", seconds=10_000)])
    assert (placement.schedule, shape(placement), len(placement.judges[0].replicas)) == (
        "streaming",
        [{"m": 6}],
        2,
    )


def test_the_other_side_gets_everything_when_one_is_an_api():
    assert shape(place(nodes(4, 4), [demand()], [API])) == [{"m": 8}]
    assert len(place(nodes(4, 4), [API], [demand("j")]).judges[0].replicas) == 8


def test_one_node_of_eight_runs_a_model_and_an_eight_gpu_judge_in_phases():
    placement = place(nodes(8, gb=150), [demand()], [demand("j", tensor_parallel=8, gb=960)])
    assert (placement.schedule, shape(placement)) == ("phased", [{"m": 8}])
    assert placement.judges[0].replicas == ((("n0", 8),),)


def test_small_replicas_leave_the_large_node_whole():
    placement = place(nodes(2, 8, 2), [demand()], [demand("j", tensor_parallel=8)])
    assert placement.judges[0].replicas == ((("n1", 8),),)
    assert shape(placement) == [{"m": 4}]


def test_each_pipeline_stage_is_on_one_node():
    judge = demand("j", tensor_parallel=4, pipeline_parallel=2)
    assert sorted(place(nodes(6, 3, 5), [API], [judge]).judges[0].replicas[0]) == [
        ("n0", 4),
        ("n2", 4),
    ]


def test_twenty_checkpoints_take_turns_beside_the_judge():
    models = [demand(f"c{number}", seconds=100) for number in range(20)]
    placement = place(nodes(8, 4), models, [demand("j", tensor_parallel=8)])
    assert [len(turn) for turn in placement.turns] == [4] * 5
    assert [name for turn in shape(placement) for name in turn] == [m.name for m in models]


def test_shares_of_one_gpu():
    models = [demand(name, share=0.3) for name in "ab"]
    placement = place(nodes(1), models, [demand("j", share=0.4)])
    assert (placement.schedule, shape(placement)) == ("streaming", [{"a": 1, "b": 1}])


def test_models_on_cpus_take_turns():
    assert shape(place(nodes(0), [demand(n, share=0) for n in "ab"], [API])) == [{"a": 1}, {"b": 1}]


def test_weights_go_only_where_they_fit():
    cluster = [Node("small", 4, 24), Node("large", 1, 80)]
    assert place(cluster, [demand(gb=65)], []).turns[0][0].replicas == ((("large", 1),),)
    with pytest.raises(NoRoom, match=r"8 GPUs for 960 GB .* 8 GPUs of 85 GB on 1 node"):
        place(nodes(8, gb=85), [API], [demand("j", tensor_parallel=8, gb=960)])


def test_streaming_on_one_gpu_names_need_and_supply():
    with pytest.raises(NoRoom, match=r"needs 2 GPUs at once .* has 1 GPU .*schedule=phased"):
        place(nodes(1), [demand()], [demand("j")], "streaming")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(0, 8), max_size=4),
    st.lists(st.sampled_from([1, 2, 4, 8]), min_size=2, max_size=6),
)
def test_no_node_is_overbooked_and_every_model_runs(gpus, sizes):
    judge, *models = [demand(f"m{n}", tensor_parallel=size) for n, size in enumerate(sizes)]
    if max(sizes) > sum(gpus):
        with pytest.raises(NoRoom):
            place(nodes(*gpus), models, [judge])
        return
    placement = place(nodes(*gpus), models, [judge])
    assert [name for turn in shape(placement) for name in turn] == [m.name for m in models]
    beside = placement.judges * (placement.schedule == "streaming")
    for groups in [placement.judges, *([*turn, *beside] for turn in placement.turns)]:
        used = Counter()
        for group in groups:
            assert {sum(n for _, n in replica) for replica in group.replicas} == {group.demand.gpus}
            for replica in group.replicas:
                used.update(dict(replica))
        assert all(used[node.id] <= node.gpus for node in nodes(*gpus))


def test_two_judges_share_the_gpus_by_their_work_and_must_fit_together():
    judges = [demand("j", seconds=30_000), demand("k", seconds=10_000)]
    placement = place(nodes(8), [demand(seconds=40_000)], judges)
    assert [len(judge.replicas) for judge in placement.judges] == [3, 1]
    assert shape(placement) == [{"m": 4}]
    with pytest.raises(NoRoom, match=r"j \(j\) needs 1 GPU and k \(k\) needs 1 GPU"):
        place(nodes(1), [API], judges)
