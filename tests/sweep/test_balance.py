import pytest

from refusal_ray.cluster.placement import place, place_beside
from refusal_ray.sweep.balance import Pace, better_split
from tests.cluster.test_placement import demand, nodes

CLUSTER = nodes(4, 4)
GUESS = place(CLUSTER, [demand(seconds=30_000)], [demand("j", seconds=10_000)])
RUNNING = (*GUESS.turns[0], *GUESS.judges)


def split(model, judge, left=100_000, load=60, is_full=True):
    paces = [Pace(model, is_full, left, load), Pace(judge, True, left, load)]
    return better_split(CLUSTER, RUNNING, paces)


@pytest.mark.parametrize(("model", "judge", "counts"), [(1, 7, [1, 7]), (20, 1, [7, 1])])
def test_gpus_go_to_the_slower_side_and_other_replicas_stay(model, judge, counts):
    moved = split(model, judge)
    assert [len(each.replicas) for each in moved] == counts
    for old, new in zip(RUNNING, moved, strict=True):
        assert all(a == b for a, b in zip(old.replicas, new.replicas, strict=False))
    used = [node for each in moved for ((node, _),) in each.replicas]
    assert sorted(used) == ["n0"] * 4 + ["n1"] * 4


def test_nothing_moves_unless_it_pays_for_the_load():
    assert split(3, 1) is None
    assert split(1, 7, left=100, load=600) is None


def test_an_engine_that_is_not_full_keeps_a_third():
    assert [len(each.replicas) for each in split(1, 100, is_full=False)] == [2, 6]


def test_the_next_models_take_what_the_judge_has_left():
    taken = split(1, 7)[1].replicas
    assert [len(model.replicas) for model in place_beside(CLUSTER, taken, GUESS.turns[0])] == [1]
    larger = place(CLUSTER, [demand(tensor_parallel=2)], []).turns[0]
    assert place_beside(CLUSTER, taken, larger) is None
