import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from refusal_ray.errors import RunError
from refusal_ray.schema import TrialRow
from refusal_ray.store.folder import RunFolder, new_folder
from refusal_ray.store.parts import PartFiles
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


@pytest.mark.parametrize("command", [["report"], ["compare"], ["export", "public"]])
def test_a_run_can_be_read_while_it_merges_its_parts(
    cli, sweep, server, no_report, monkeypatch, command
):
    """The merge comes between a listing of the files and their opening, at each listing in turn."""
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "consolidate", lambda folder: None)
        cli("run", *sweep, *server.model("b"), *server.extra_judge("x"), "run_dir=parts")
    real, listings = PartFiles._files, 0

    def merging(files):
        nonlocal listings
        found, listings = real(files), listings + 1
        if listings == moment:
            RunFolder(Path("out")).consolidate()
        return found

    monkeypatch.setattr(PartFiles, "_files", merging)
    results = set()
    for moment in itertools.count(1):
        shutil.copytree("parts", "out")
        listings = 0
        results.add(cli(command[0], "out", *command[1:], "--json").out)
        is_last = listings < moment
        assert len(rows(command[1] if command[1:] else "out")) == 80
        for folder in ("out", *command[1:]):
            shutil.rmtree(folder)
        if is_last:
            break
    assert moment > 3
    assert len(results) == 1


@pytest.mark.parametrize(
    ("cause", "code"), [(errno.EROFS, 0), (errno.EACCES, 0), (errno.ENOSPC, 1)]
)
def test_results_are_printed_where_the_report_cannot_be_written(
    cli, stored, monkeypatch, cause, code
):
    def refuse(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr("refusal_ray.cli.commands.write_outputs", refuse)
    assert cli("report", "out", "--json", expect=code).json["scores"]
