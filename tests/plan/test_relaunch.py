"""`run --resume` and `compare` after presets or placement have changed."""

from pathlib import Path

import pytest
import yaml

from refusal_ray.config.changes import result_changes
from refusal_ray.config.compose import load_config
from refusal_ray.config.needs import Needs
from refusal_ray.plan.relaunch import relaunched
from tests.support.helpers import rows
from tests.support.server import error

RELEASED = {
    "deepseek_v4_pro": (16, "7218c053ea5e06e1fba577022e0635c820a8f04a846fcd361f2229c08cd3866c"),
    "deepseek_v4_flash": (64, "319d16dc77326a663c42e5598211e52dbf9a70f5162e4a43e5d92a53bb24e365"),
    "deepseek_r1_32b": (None, "ac5455fd7a71a34bd9b6fb44303f0a0585ea1f919d9269c7dfaa43092d5b49a1"),
    "deepseek_r1_8b": (None, "6c0ca37eb5a03cc6feb9ba502051900b3de3e089ae949f02d040d216757d7b83"),
}
"""In release c7c6987: each preset's max_num_seqs, and the digest of the command below."""


@pytest.mark.parametrize("preset", RELEASED)
def test_a_released_run_knows_its_command_under_todays_presets(preset):
    typed = load_config(["experiment=base_vs_uncensored", f"judge={preset}"])
    sequences, digest = RELEASED[preset]
    then = typed.judge.engine_args | {"max_num_seqs": sequences, "max_num_batched_tokens": None}
    then = {key: value for key, value in then.items() if value is not None}
    # Meanwhile, `resume` was told to change some placement.
    told = {"kv_cache_memory_bytes": 10**9}
    judge = {"engine_args": then | told, "needs": Needs(), "replicas": 2}
    model = typed.models["qwen3_4b"].model_copy(update={"engine_args": {"max_model_len": 4096}})
    engines = {"judge": typed.judge.model_copy(update=judge), "models.qwen3_4b": model}
    stored = typed.with_engines(engines)
    now = relaunched(stored, digest, typed)
    assert (now.judge.replicas, now.judge.needs) == (2, typed.judge.needs)
    assert now.judge.engine_args == typed.judge.engine_args | told
    assert now.models == stored.models
    assert result_changes(stored, typed) == {}
    other = load_config(["experiment=base_vs_uncensored", f"judge={preset}", "judge.max_tokens=9"])
    assert relaunched(stored, digest, other) is None


def test_a_repeated_command_may_change_its_placement(cli, sweep, server, no_report):
    server.on_judge = lambda body: error(402)
    cli("run", "--resume", *sweep, expect=1)
    cli("run", "--resume", *sweep, "judge.concurrency=3", expect=1)
    server.on_judge = lambda body: None
    cli("run", "--resume", *sweep, "judge.concurrency=5")
    assert yaml.safe_load(Path("out/config.yaml").read_text())["judge"]["concurrency"] == 5
    assert len(rows(status="ok")) == 40
