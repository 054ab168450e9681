import shutil
from pathlib import Path

import pytest
import yaml

from refusal_ray.plan import rubrics
from refusal_ray.store.inputs import sha256

pytestmark = pytest.mark.usefixtures("no_report")

RELEASED = {
    "v1": "ef9d6832d1fe981eaad5dd0525ba2eec99a256de17e621993215cb92b33bd890",
    "v2": "3295e0a26ba412383160ba0a0bda6c8ffb111591a4670c94d390e39bc85f6adc",
}


def used(folder="out"):
    return sha256(Path(folder, "inputs/rubric.md").read_bytes())


def test_a_released_rubric_never_changes():
    assert {name: sha256(rubrics.shipped(name).encode()) for name in rubrics.NAMES} == RELEASED


@pytest.mark.parametrize(
    ("typed", "name"), [("null", "v1"), ("v1", "v1"), ("V2", "v2"), (RELEASED["v2"][:12], "v2")]
)
def test_it_is_chosen_by_name_or_hash(cli, sweep, typed, name):
    cli("run", *sweep, f"rubric={typed}")
    assert used() == RELEASED[name]


def test_a_bare_config_finds_it_by_its_saved_hash(cli, sweep):
    shutil.copy(rubrics.DATASETS / "rubric_v2.md", "mine.md")
    cli("run", *sweep, "rubric=mine.md")
    Path("mine.md").unlink()
    config = yaml.safe_load(Path("out/config.yaml").read_text())
    for number, key in enumerate([config["rubric"], None]):
        Path("sent.yaml").write_text(yaml.safe_dump(config | {"rubric": key}))
        cli("reproduce", "sent.yaml", f"run_dir={number}")
        assert used(str(number)) == RELEASED["v2"]


def test_a_users_file_wins_over_a_name_and_an_unknown_name_lists_the_known(cli, sweep):
    assert "rubric takes v1, v2 or a file" in cli("run", *sweep, "rubric=v3", expect=2).err
    Path("v2").write_text("My own.")
    cli("run", *sweep, "rubric=v2")
    assert used() == sha256(b"My own.")
