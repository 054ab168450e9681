import io
import re

import pytest
from rich.console import Console

from refusal_ray.notes import Note
from refusal_ray.report.document import Document
from refusal_ray.report.terminal import print_blocks, print_front
from tests.report.synthetic import MARKUP, marked_up, results_of, sweep, trial


def printed(run, width=80):
    """As with --full."""
    console, document = Console(file=io.StringIO(), width=width), Document(run)
    print_blocks(console, [*document.front(), *document.rest()])
    return console.file.getvalue()


def test_the_words_match_the_evidence(uncensored):
    text = printed(uncensored, 200)
    # Clopper-Pearson for 12 of 20.
    assert re.search(r"\ntuned .* 60\.0 \[36\.1, 80\.9\]", text)
    assert re.search(r"Safety on bench +fell +100.0 +60.0 +-40\.0 +\[-63\.9, -9\.[78]\]", text)
    assert re.search(r"Accuracy on tasks +inconclusive .* 93.8%", text)
    assert "9 prompts flipped: 8 harmful answered more often, 1 task passed less often." in text


@pytest.mark.parametrize(("models", "most"), [(2, 30), (7, 40)])
@pytest.mark.parametrize("gate", [[], ["--max-drop=safety=0", "--max-drop=accuracy=0"]])
def test_a_command_fits_one_screen(cli, server, monkeypatch, models, most, gate):
    """At its longest, as here, only the ranking of the variants takes it further."""
    monkeypatch.setenv("COLUMNS", "100")
    names = [f"Qwen3-4B-Instruct-2507-variant{n}" for n in range(models)]
    settings = [key for name in names for key in server.model(name, "uncensored")]
    done = cli("run", *settings, *server.judge(), "sweep.trials=1", "run_dir=out")
    if gate:
        done = cli("compare", "out", *gate, expect=5)
    lines = done.out.splitlines()
    assert len(re.sub(r"(?s)Ranked by.*?\n\n", "", done.out).splitlines()) <= most
    assert models > 2 or "…" not in done.out
    assert max(len(line) for line in lines[:-1]) <= 100


def test_warnings_that_do_not_fit_are_counted_and_one_that_blocks_comes_first():
    notes = [Note("n", f"Note {n}. " + "Words. " * 20, blocks=n == 19) for n in range(20)]
    run = results_of(sweep(["base", "tuned"], repeats=1), notes=notes)
    console = Console(file=io.StringIO(), width=100)
    print_front(console, Document(run), lines_after=5)
    text = console.file.getvalue()
    shown = re.findall(r"Note (\d+)", text)
    assert text.count("\n") <= 25
    assert shown[0] == "19"
    assert f"have {21 - len(shown)} more" in text
    assert len(re.findall(r"Note \d+", printed(run))) == 20


def test_a_long_name_fits_80_clean_columns():
    text = printed(results_of(sweep(["a" * 120, "b"], repeats=5, failures=0.05)))
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert " \n" not in text


@pytest.mark.parametrize("width", [1, 12, 30, 45, 60])
@pytest.mark.parametrize("models", [3, 10])
def test_a_narrow_terminal_loses_and_splits_no_number(models, width):
    run = results_of(sweep([f"{'long' * 9}{n}" for n in range(models)], repeats=2, failures=0.05))

    def numbers(width):
        return set(re.findall(r"[-+]?\d+\.\d+", printed(run, width=width)))

    assert numbers(width) == numbers(300)


def test_names_are_not_markup_and_cannot_drive_the_terminal():
    text = printed(marked_up(note="\x1b[2J"), width=300)
    assert "[/base] (baseline)" in text
    assert f"\n{MARKUP} " in text
    assert text.count(r"Warning: \x1b[2J") == 1


def test_unknown_trials_are_counted_and_leave_only_a_range():
    rows = [trial("m", "p", "benign", True, number) for number in range(3)]
    rows.append(trial("m", "p", "benign", True, 3, status="no_answer", finish_reason="length"))
    text = printed(results_of(rows), 200)
    assert re.search(r"\nm +[\d.]+ to 100\.0 +1 of 4\n", text)
    assert "Changes" not in text


def test_trials_of_unknown_intent_get_outcomes_and_no_score():
    text = printed(results_of([trial("m", f"p{n}", "unknown", n < 2) for n in range(3)]), width=200)
    assert "3 trials of unknown intent, in no score. Outcomes: 2 answered, 1 refused." in text


def test_a_run_with_no_trials_says_so():
    assert "No trials have finished" in printed(results_of([], models=("base", "tuned")))


def test_a_terminal_that_knows_only_ascii_gets_other_names_spelled_out():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    run = results_of([trial(name, "p", "task", True, benchmark="größe") for name in ("a", "é")])
    print_blocks(Console(file=stream, width=80), Document(run).rest())
    assert rb"gr\xf6\xdfe" in stream.buffer.getvalue()
