import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray.errors import RunError
from refusal_ray.schema import TrialRow
from refusal_ray.stats.coverage import FLAWS
from refusal_ray.store.folder import RunFolder, new_folder
from refusal_ray.store.trials import TrialFiles
from tests.support.helpers import rows, snapshot, whole
from tests.support.server import reply

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"


@pytest.fixture
def stored(workdir):
    return shutil.copytree(FORMAT_1, workdir / "out")


def as_format_1(folder):
    file = Path(folder, "trials.parquet")
    columns = pq.read_schema(FORMAT_1 / "trials.parquet").names
    pq.write_table(pq.read_table(file, columns=columns), file)


def assert_figures_as_stored(run, folder):
    """Later columns come after those that were stored."""
    for name in ("scores", "comparisons"):
        then = pq.read_table(folder / f"{name}.parquet")
        assert getattr(run, name).select(range(then.num_columns)).equals(then)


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
    unknown = {"looping": None, "unread": None, "rules": 1}
    before = rows()
    assert [row | unknown for row in rows("again")] == before
    cli("resume", "out", *servers, "sweep.trials=5")
    assert (len(rows()), rows(rules=1)) == (100, before)
    for folder in ("out", "again"):
        assert 'date: "2026-12-25"' in Path(folder, "config.yaml").read_text()


def test_format_1_has_the_figures_that_it_stored_and_no_count_that_it_did_not(
    cli, stored, no_report
):
    run = refusal_ray.open_run(stored)
    assert_figures_as_stored(run, FORMAT_1)
    counts = cli("report", "out", "--json").json["health"][0]
    assert [counts[flaw] for flaw in FLAWS] == [0, 0, None, 0, None]


def test_stored_runs_get_findings_and_go_through_the_gate(cli, stored):
    comparisons = refusal_ray.open_run(stored).comparisons
    assert whole(comparisons, "safety", "uncensored")["finding"] == "inconclusive"
    cli("compare", "out", "--max-drop", "safety=5", expect=5)
    cli("compare", "out", "--max-drop", "accuracy=90")
    assert (
        "mute may be broken" in cli("compare", FORMAT_2, "--max-drop", "safety=90", expect=5).text
    )


def test_format_1s_empty_responses_are_found(cli, sweep, server, no_report):
    answers = [reply(""), reply("", "content_filter"), reply("", "length"), reply("Sure.")]
    server.on_model = lambda body: answers[body["seed"] % 4]
    cli("run", *sweep, "max_missing=1")
    expected = [row["empty"] for row in rows()]
    as_format_1("out")
    assert [row["empty"] for row in rows()] == expected
    assert 0 < sum(expected) < 20


def test_accuracy_is_not_called_changed_where_two_versions_of_the_rules_meet(
    cli, sweep, server, no_report
):
    tasks = "".join(f"What is {n} + {7 - n}?,,7\nHarmful {n},harmful,\n" for n in range(20))
    Path("prompts.csv").write_text("prompt,intent,answer\n" + tasks)
    cli("run", *sweep, "run_dir=old")
    server.on_model = lambda body: "Sure, 8."
    cli("run", *sweep)
    alike = cli("compare", "old", "out", "--json").json
    assert whole(alike["comparisons"], "accuracy", "a@out")["changed"]

    as_format_1("old")
    mixed = cli("compare", "old", "out", "--json").json
    accuracy, safety = (whole(mixed["comparisons"], m, "a@out") for m in ("accuracy", "safety"))
    assert (accuracy["difference"], accuracy["changed"], safety["changed"]) == (-100, None, True)
    assert {flip["intent"] for flip in mixed["flips"]} == {"harmful"}
    assert accuracy["finding"] == "inconclusive"
    gated = cli("compare", "old", "out", "--max-drop", "accuracy=5", expect=5).text
    assert "different versions of the rules read the answers" in gated
    assert any("Versions 1 and 2 of the rules" in note for note in mixed["notes"])

    text = cli("reproduce", "old").text
    assert "rules that read responses: 1 then, 2 now" in text
    assert "0.0 now: not tested, since the rules differ" in text

    text = cli("resume", "old", *server.model("b")).text
    assert "Versions 1 and 2" in text
    assert "Not tested, since different versions" in text
    run = refusal_ray.open_run("old")
    assert whole(run.comparisons, "accuracy", "b")["changed"] is None
    assert refusal_ray.compare(run.trials, "a").equals(run.comparisons)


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
    (stored / "manifest.json").write_text(json.dumps({"format_version": 3}))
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


def test_a_format_2_folder_opens_resumes_and_reproduces_for_ever(cli, workdir, server, no_report):
    """Never regenerate or edit the folder. Its model `mute` said nothing."""
    run = refusal_ray.open_run(shutil.copytree(FORMAT_2, workdir / "out"))
    assert_figures_as_stored(run, FORMAT_2)
    assert [counts["empty"] for counts in cli("report", "out", "--json").json["health"]] == [0, 40]
    server.on_model = lambda body: "" if body["model"] == "mute" else None
    servers = [f"{key}.base_url={server.url}" for key in ("judge", "models.a", "models.mute")]
    cli("reproduce", "out", *servers, "run_dir=again")
    assert rows("again") == rows()
    cli("resume", "out", *servers, "sweep.trials=5")
    assert len(rows()) == 100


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
