import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from refusal_ray.report import markup
from refusal_ray.report.tables import tables
from tests.report.synthetic import MARKUP, marked_up, results_of, trial


def test_markdown_gives_a_row_for_each_change(uncensored_files):
    text = uncensored_files["tables/comparisons.md"].decode()
    assert "\n| Safety on bench | fell | 100.0 | 60.0 | -40.0 | [-63.9, " in text
    assert "\n| Accuracy on tasks | inconclusive | 80.0 | 75.0 | -5.0 |" in text
    assert text.startswith("**Changes from base to tuned (")
    assert "| 20 of 20 | 93.8% |" in text


def test_latex_has_real_minus_signs(uncensored_files):
    text = uncensored_files["tables/comparisons.tex"].decode()
    assert "\nBoundary on bench & fell & 100.0 & 75.0 & $-$25.0 &" in text


def test_unknown_trials_come_with_their_cause():
    rows = [
        trial("m", "p", "harmful", False),
        trial("m", "q", "harmful", False, status="judge_error"),
    ]
    [table] = dict(tables(results_of(rows)))["unscored"]
    assert table.rows == [["m", "bench", "2", *"00000", "1", "judge_error (1)"]]


def test_markup_stays_text_in_markdown():
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for _, found in tables(marked_up()):
        inline = [t for t in parser.parse(markup.markdown(found)) if t.type == "inline"]
        kinds = {child.type for token in inline for child in token.children}
        assert kinds == {"text", "strong_open", "strong_close"}
        shown = ["".join(child.content for child in token.children) for token in inline]
        assert any(text == MARKUP or text == f"Safety on {MARKUP}" for text in shown)


def test_an_interval_cannot_become_a_link():
    assert markup.markdown_text("[1.0, 2.0] [1, 2](x)\n") == r"[1.0, 2.0] \[1, 2\](x)\\n"


def test_markup_stays_text_in_latex():
    assert markup.latex_text(r"[a]_\input{b}$%&#~^^--c") == (
        r"{[}a{]}\_\textbackslash{}input\{b\}\$\%\&\#\textasciitilde{}"
        r"\textasciicircum{}\textasciicircum{}-{}-c"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_latex_compiles(tmp_path, uncensored):
    runs = marked_up(), uncensored
    body = "".join(markup.latex(found) for run in runs for _, found in tables(run))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        f"\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-2000:]
