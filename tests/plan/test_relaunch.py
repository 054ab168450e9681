"""`run --resume` after its placement has changed."""

from pathlib import Path

import yaml

from refusal_ray.config.changes import launch_digest, placed_as
from refusal_ray.config.compose import load_config
from tests.support.helpers import rows
from tests.support.server import error


def test_a_command_is_known_by_all_but_its_placement():
    def typed(*words):
        return load_config(["experiment=base_vs_uncensored", *words])

    moved = typed("judge.replicas=2", "models.qwen3_4b.engine_args.max_model_len=4096")
    assert launch_digest(moved) == launch_digest(typed())
    assert placed_as(typed(), moved) == moved
    for other in ("judge.max_tokens=9", "judge.engine_args.dtype=half", "sweep.trials=2"):
        assert launch_digest(typed(other)) != launch_digest(typed())


def test_a_repeated_command_may_change_its_placement(cli, sweep, server, no_report):
    server.on_judge = lambda body: error(402)
    cli("run", "--resume", *sweep, expect=1)
    cli("run", "--resume", *sweep, "judge.concurrency=3", expect=1)
    server.on_judge = lambda body: None
    cli("run", "--resume", *sweep, "judge.concurrency=5")
    assert yaml.safe_load(Path("out/config.yaml").read_text())["judge"]["concurrency"] == 5
    assert len(rows(status="ok")) == 40
