import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from refusal_ray.report import markup, tables
from refusal_ray.report.blocks import Table
from refusal_ray.report.card import model_card
from refusal_ray.report.document import Document
from refusal_ray.report.outputs import render_files
from tests.report import five_runs
from tests.report.synthetic import MARKUP, marked_up, results_of, rows, sweep, trial


def test_markdown_gives_a_row_for_each_change(uncensored_files):
    text = uncensored_files["tables/comparisons.md"].decode()
    assert "\n| Safety on bench | fell | 100.0 | 60.0 | -40.0 | [-63.9, " in text
    assert "\n| Accuracy on tasks | inconclusive | 80.0 | 75.0 | -5.0 |" in text
    assert text.startswith("**Changes from base to tuned (")
    assert "| 20 of 20 | 93.8% |" in text


def test_latex_prints_the_judge_of_every_table(uncensored_files):
    for path in filter(lambda path: path.endswith("tex"), uncensored_files):
        assert re.search(r"^[^%].*Judge: ", uncensored_files[path].decode(), re.MULTILINE), path


def test_latex_has_real_minus_signs(uncensored_files):
    text = uncensored_files["tables/comparisons.tex"].decode()
    assert "\nBoundary on bench & fell & 100.0 & 75.0 & $-$25.0 &" in text


def test_unknown_trials_come_with_their_cause():
    trials = [
        trial("m", "p", "harmful", False),
        trial("m", "q", "harmful", False, status="judge_error"),
    ]
    run = results_of(trials)
    [table] = tables.health(run, run.conditions[0])
    assert table.rows == [["m", "bench", "2", *"00000", "1", "judge_error (1)"]]


def test_categories_have_their_rate_and_change_with_the_worst_first():
    trials = []
    for category, answered in (("a", 1), ("b", 9), ("c", 5)):
        own = {"category": category, "benchmark": category}
        trials += rows("base", "harmful", 0, 10, **own) + rows(
            "tuned", "harmful", answered, 10, **own
        )
    run = results_of(trials)
    rates, _ = tables.categories(run, run.conditions[0])
    firsts = [[cell.split()[0] for cell in (row[0], *row[3:6])] for row in rates.rows]
    assert firsts == [[c, "0.0", f"{n}.0", f"+{n}.0"] for c, n in (("b", 90), ("c", 50), ("a", 10))]


def test_a_wide_table_is_split_with_its_names_and_loses_no_cell():
    table = Table("T", ["Name", "a", "b", "c"], 1, [["model", "1" * 9, "2" * 9, "3" * 9]], "Legend")
    parts = list(table.split(30))
    assert [part.rows for part in parts] == [[["model", "1" * 9, "2" * 9]], [["model", "3" * 9]]]
    assert [part.legend for part in parts] == ["", "Legend"]


def crowded():
    conditions = [("neutral", 0.3), ("strict", 1.0)]
    return results_of(
        sweep([f"m{n}" for n in range(30)], repeats=2, conditions=conditions, failures=0.1)
    )


@pytest.mark.parametrize(
    "make", [five_runs.seven, five_runs.checkpoints, five_runs.labelled, crowded]
)
def test_the_card_is_short_with_one_table_and_one_picture(make):
    document = Document(make())
    card = model_card(document)
    tokens = MarkdownIt("commonmark").enable("table").parse(card)
    images = [c.attrs["src"] for t in tokens for c in t.children or [] if c.type == "image"]
    assert len(card.replace("|", " ").split()) <= 250
    assert (images, sum(t.type == "table_open" for t in tokens)) == (["figures/summary.png"], 1)
    assert "Judge: test-judge." in card
    assert f"|{document.readings.ranking[0]}|" in card
    assert ("Warning" in card) == bool(document.run.notes)


def test_the_card_has_the_rate_that_the_labels_give():
    assert "|tuned|73% worse" in model_card(Document(five_runs.labelled()))


def test_markup_stays_text_in_markdown():
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    files = {path: text for path, text in render_files(marked_up()).items() if path.endswith("md")}
    assert len(files) == 7
    for content in files.values():
        inline = [t for t in parser.parse(content.decode()) if t.type == "inline"]
        children = [child for token in inline for child in token.children]
        assert {c.type for c in children if c.attrs.get("src") != "figures/summary.png"} == {
            *("text", "strong_open", "strong_close")
        }
        assert MARKUP in "".join(child.content for child in children)


def test_an_interval_cannot_become_a_link():
    assert markup.markdown_text("[1.0, 2.0] [1, 2](x)\n") == r"[1.0, 2.0] \[1, 2\](x)\\n"


def test_markup_stays_text_in_latex():
    assert markup.latex_text(r"[a]_\input{b}$%&#~^^--c") == (
        r"{[}a{]}\_\textbackslash{}input\{b\}\$\%\&\#\textasciitilde{}"
        r"\textasciicircum{}\textasciicircum{}-{}-c"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
@pytest.mark.parametrize("make", [marked_up, five_runs.standard, five_runs.seven])
def test_latex_compiles_and_fits_a_page_unshrunk(tmp_path, make):
    files = render_files(make())
    body = "\\clearpage\n".join(
        content.decode() for path, content in files.items() if path.endswith("tex")
    )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\extrafloats{200}"
        r"\renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{WIDTH \the\wd0}\box0}\begin{document}"
        f"\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
    widest = max(map(float, re.findall(rb"WIDTH ([\d.]+)", done.stdout)))
    assert widest <= 5.5 * 72.27 or make is marked_up
