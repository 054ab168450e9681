import json
import shutil
from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.store.folder import new_folder
from refusal_ray.store.trials import TrialFiles
from tests.support.helpers import rows, snapshot, whole

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def stored(workdir):
    return shutil.copytree(FORMAT_1, workdir / "out")


def test_a_format_1_folder_opens_for_ever(cli, stored):
    """The folder was written by the first release. It must never be regenerated or edited."""
    run = refusal_ray.open_run(stored)
    assert run.trials.num_rows == 80
    assert whole(run.scores, "boundary")["estimate"] == 75
    assert whole(run.comparisons, "safety", "uncensored")["difference"] == -90
    assert "75.0" in cli("report", "out").out
    cli("export", "out", "public")
    assert len(rows("public")) == 80


def test_a_format_1_folder_resumes_and_reproduces_with_the_same_seeds(
    cli, stored, server, no_report
):
    servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a", "models.uncensored")]
    cli("reproduce", "out", *servers, "run_dir=again")
    assert rows("again") == rows()
    cli("resume", "out", *servers, "sweep.trials=5")
    assert len(rows()) == 100


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[40] ^= 0xFF
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("trials.parquet", lambda file: file.write_bytes(file.read_bytes()[:900])),
        ("trials.parquet", flip_a_byte),
        ("trials.parquet", Path.unlink),
        ("manifest.json", lambda file: file.write_text("{")),
        ("manifest.json", lambda file: file.write_text('{"format_version": 1}')),
        ("manifest.json", Path.unlink),
        ("config.yaml", lambda file: file.write_text("models: [")),
        ("config.yaml", lambda file: file.write_text("")),
        ("config.yaml", Path.unlink),
        (
            "inputs/prompts.jsonl",
            lambda file: file.write_text(file.read_text().replace("benign", "harmful")),
        ),
        ("inputs/rubric.md", Path.unlink),
    ],
)
@pytest.mark.parametrize("command", [["report"], ["resume"], ["export", "public"]], ids=str)
def test_a_damaged_file_is_named_and_nothing_is_touched(cli, stored, name, damage, command):
    damage(stored / name)
    before = snapshot(".")
    assert Path(name).name in cli(command[0], "out", *command[1:], expect=2).err
    assert snapshot(".") == before


def test_a_newer_format_is_refused(cli, stored):
    (stored / "manifest.json").write_text(json.dumps({"format_version": 2}))
    assert "Upgrade refusal-ray" in cli("report", "out", expect=2).err


def test_a_kill_during_a_write_or_before_the_parts_are_deleted_doubles_nothing(stored):
    files, row = TrialFiles(stored), tuple(rows()[0].values())
    files.append([row] * 2)
    files.append([row] * 3)
    (stored / "parts/.00000009.parquet.77.draft").write_bytes(b"PAR1 torn")
    shutil.copytree(stored / "parts", stored / "kept")
    files.consolidate()
    (stored / "kept").rename(stored / "parts")
    reopened = TrialFiles(stored)
    assert reopened.count() == 85
    reopened.append([row])
    reopened.consolidate()
    assert reopened.count() == 86


def test_runs_started_in_one_second_get_a_folder_each(workdir):
    assert len({new_folder(None).path for _ in range(5)}) == 5
