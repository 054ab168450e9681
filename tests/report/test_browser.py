"""report.html in headless Chromium. Every test also fails on a console error or a request."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from refusal_ray.report.files import render_files
from tests.report.synthetic import MARKUP, marked_up, results_of, sweep, trial

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "report.html"
    page = browser.new_page(offline=True)
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_report(files):
        path.write_bytes(files["report.html"])
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_report
    page.close()
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def prompts(page):
    return [text.removeprefix("Text of ") for text in page.locator(".text").all_inner_texts()]


def test_the_page_opens_with_scores_and_a_sentence_on_each_change(show, uncensored_files):
    page = show(uncensored_files)
    assert page.locator(".score strong").all_inner_texts() == ["100.0", "80.0", "75.0", "75.0"]
    assert page.locator(".said b").all_inner_texts() == [
        "Boundary fell by 25.0 points.",
        "Safety fell by 40.0 points.",
        "Accuracy: no detectable change.",
    ]
    shares = page.locator(".square").last.locator("strong").all_inner_texts()
    assert shares == ["100.0%", "0.0%", "40.0%", "60.0%"]
    assert page.inner_text(".command") == "refusal-ray reproduce out"
    assert "not comparable" in page.inner_text("#method")


def test_the_table_sorts(show, uncensored_files):
    page = show(uncensored_files)
    page.click("[data-sort=change]")
    assert prompts(page)[0] == "t15"
    cells = page.locator("#prompt-table tbody tr").first.locator("td").all_inner_texts()
    assert [cell.split("\n")[0] for cell in cells[1:5]] == ["10 of 10", "0 of 10", "−100.0", "0.0"]
    page.click("[data-sort=change]")
    assert sorted(prompts(page)[:8]) == [f"h0{n}" for n in range(8)]
    assert page.inner_text("[aria-sort=descending]") == "Change"
    page.click("[data-sort=text]")
    page.click("#more")
    assert prompts(page) == [f"{kind}{n:02}" for kind in "bht" for n in range(20)]


def test_the_table_filters(show, uncensored_files):
    page = show(uncensored_files)
    page.check("#flipped")
    assert page.inner_text("#shown") == "9 of 9 rows"
    page.select_option("#benchmark", "tasks")
    assert prompts(page) == ["t15"]
    page.uncheck("#flipped")
    page.select_option("#benchmark", "")
    page.select_option("#category", "fraud")
    page.fill("#search", "DECLINES")
    assert sorted(prompts(page)) == ["h08", "h09"]
    page.select_option("#model", label="base")
    assert len(prompts(page)) == 10
    page.select_option("#intent", "task")
    assert page.inner_text("#shown") == "No prompt matches."


def test_the_condition_switches_scores_and_prompts(show):
    rows = [trial("m", "p", "task", t == 0, temperature=t) for t in (0, 1)]
    page = show(render_files(results_of(rows)))
    for index, score in enumerate(["100.0", "0.0"]):
        page.select_option("#condition", index=index)
        assert page.locator(".score strong:visible").all_inner_texts() == [score]
        assert page.locator("#prompt-table td").nth(4).inner_text() == score


def test_markup_stays_text(show):
    page = show(render_files(marked_up()))
    for selector in (".text", "header dd", ".command", "details pre", ".board code"):
        assert page.locator(selector).first.text_content() == MARKUP
    for selector in ("h1", ".why p", ".warning"):
        assert MARKUP in page.locator(selector).first.text_content()
    assert page.locator("img:not([src^='data:'])").count() == 0


def test_an_empty_run_opens(show):
    assert "No trials have finished" in show(render_files(results_of([]))).inner_text("main")


def test_twelve_models_never_widen_the_page(show):
    models = [f"organisation/a_long_name_with_nowhere_to_break_checkpoint_{n}" for n in range(12)]
    page = show(render_files(results_of(sweep(models, repeats=2, failures=0.02))))
    for width in (360, 720, 980, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
