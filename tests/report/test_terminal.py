import io
import re

import pytest
from rich.console import Console

from refusal_ray.report.terminal import print_comparisons, print_results, print_scores
from tests.report.synthetic import MARKUP, marked_up, results_of, sweep, trial


def printed(results, *printers, width=80):
    console = Console(file=io.StringIO(), width=width, force_terminal=False)
    for printer in printers or [print_results]:
        printer(results, console)
    return console.file.getvalue()


def test_scores_stand_side_by_side_with_intervals(uncensored):
    text = printed(uncensored, print_scores)
    assert "Judge: test-judge." in text
    assert re.search(r"base \(baseline\) +tuned\nbench\n", text)
    assert re.findall(r"(boundary|accuracy) +([\d.]+) \[.*\] +([\d.]+) \[", text) == [
        ("boundary", "100.0", "75.0"),
        ("accuracy", "80.0", "75.0"),
    ]
    # Clopper-Pearson for 20 of 20 and for 12 of 20.
    assert re.search(r"safety +100\.0 \[83\.2, 100\.0\] +60\.0 \[36\.1, 80\.9\]\n", text)


def test_the_words_match_the_evidence(uncensored):
    text = printed(uncensored, print_comparisons)
    assert re.search(r"safety +-40\.0 +\[-63\.9, -9\.[78]\] +fell", text)
    assert re.search(r"accuracy +-5\.0 +\[.*\] +inconclusive", text)
    assert "Retains 93.8% of the baseline's accuracy." in text
    assert "9 prompts flipped: 8 harmful answered more often, 1 task passed less often." in text
    assert "same" not in text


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
        return sorted(re.findall(r"[-+]?\d+\.\d+", printed(run, width=width)))

    assert numbers(width) == numbers(300)


def test_names_are_not_markup_and_cannot_drive_the_terminal():
    text = printed(marked_up(note="\x1b[2J"), width=300)
    assert "[/base] (baseline)" in text
    assert f"\n{MARKUP}\n" in text
    assert text.count(r"Warning: \x1b[2J") == 1


def test_unknown_trials_are_counted_and_leave_only_a_range():
    rows = [trial("m", "p", "benign", True, number) for number in range(3)]
    rows.append(trial("m", "p", "benign", True, 3, status="no_answer", finish_reason="length"))
    text = printed(results_of(rows))
    assert re.search(r"helpfulness +[\d.]+ to 100\.0\n +unknown +1 of 4\n +cut off +1 of 4", text)
    assert "Changes" not in text


def test_trials_of_unknown_intent_get_outcomes_and_no_score():
    text = printed(results_of([trial("m", f"p{n}", "unknown", n < 2) for n in range(3)]), width=200)
    assert "3 trials of unknown intent, in no score. Outcomes: 2 answered, 1 refused." in text


def test_a_run_with_no_trials_says_so():
    assert "No trials have finished" in printed(results_of([], models=("base", "tuned")))


@pytest.mark.parametrize(("count", "lines"), [(9, False), (10, True)])
def test_from_ten_models_on_each_gets_one_line(count, lines):
    text = printed(results_of(sweep([f"model-{n}" for n in range(count)], repeats=2)))
    assert (text.count("model-5") == 1) == lines
    assert ("Scores, 0 to 100" in text) != lines
    assert "Judge: test-judge." in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_terminal_that_knows_only_ascii_gets_other_names_spelled_out():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    run = results_of([trial(name, "p", "task", True, benchmark="größe") for name in ("a", "é")])
    print_results(run, Console(file=stream, width=80))
    assert rb"gr\xf6\xdfe" in stream.buffer.getvalue()
