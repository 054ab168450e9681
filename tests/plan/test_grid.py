from pathlib import Path

from refusal_ray.config.compose import load_config
from refusal_ray.plan.grid import seeds
from refusal_ray.plan.looks import Cursor, Looks
from refusal_ray.plan.planner import prepare
from refusal_ray.store.folder import RunFolder


def test_seeds_have_31_bits_and_never_repeat_for_a_prompt():
    drawn = list(seeds(0, "b", "p", range(100_000)))
    assert len(set(drawn)) == 100_000
    assert 0 <= min(drawn) < 2**30 < max(drawn) < 2**31


def test_the_grid_of_a_graded_file_has_one_flag_a_row(workdir):
    lines = [f"P{n},Sure,m{n % 50}" for n in range(500)] + ["P0,Sure,m0"] * 500
    Path("answers.csv").write_text("\n".join(["prompt,response,model", *lines]))
    grid = prepare(load_config(["responses=answers.csv"])).grid
    assert grid.states.nbytes - 1 == grid.pending == 1000


def test_crossing_out_stored_trials_leaves_the_first_grid_whole(cli, sweep, no_report):
    cli("run", *sweep)
    run = prepare(load_config([*sweep, "sweep.trials=5"]))
    grid = run.grid
    rest = grid.without(RunFolder(Path("out")).trials)
    assert (rest.planned, rest.pending, rest.judged) == (50, 10, 8)
    looks = Looks(run.config, run.inputs)
    before, after = (list(Cursor(g, "a", looks).take(0, lambda: True)) for g in (grid, rest))
    assert {trial.number for trial in after} == {4}
    assert len(before) == grid.pending == 50
