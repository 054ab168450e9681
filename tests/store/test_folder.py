import json
import shutil
from pathlib import Path

import pytest

from refusal_ray.errors import RunError
from refusal_ray.schema import TrialRow
from refusal_ray.store.folder import RunFolder, new_folder
from tests.support.helpers import rows, snapshot

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def stored(workdir):
    return shutil.copytree(FORMAT_1, workdir / "out")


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
    (stored / "manifest.json").write_text(json.dumps({"format_version": 4}))
    assert "Upgrade refusal-ray" in cli("report", "out", expect=2).err


def test_a_kill_during_a_write_or_before_the_parts_are_deleted_doubles_nothing(stored):
    files, row = RunFolder(stored).trials, tuple(rows()[0].values())
    files.append([row] * 2)
    files.append([row] * 3)
    (stored / "parts/.00000009.parquet.77.draft").write_bytes(b"PAR1 torn")
    shutil.copytree(stored / "parts", stored / "kept")
    files.consolidate()
    (stored / "kept").rename(stored / "parts")
    reopened = RunFolder(stored).trials
    assert reopened.count() == 85
    reopened.append([row])
    reopened.consolidate()
    assert reopened.count() == 86


def test_runs_started_in_one_second_get_a_folder_each(workdir):
    assert len({new_folder(None).path for _ in range(5)}) == 5


def test_every_later_save_tells_of_lost_trials(stored):
    """The first to find the loss may be one that nothing waits for."""
    folder, row = RunFolder(stored), TrialRow(**rows()[0])

    def save():
        folder.trials.add(row)
        folder.save(folder.manifest(), folder.added)

    with folder.locked():
        save()
        shutil.rmtree(stored / "parts")
        for _ in range(2):
            with pytest.raises(RunError, match="were deleted"):
                save()
