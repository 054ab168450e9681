"""report.html in headless Chromium. Every test also fails on a console error or a request."""

import shutil

import pyarrow.compute as pc
import pytest
from playwright.sync_api import expect, sync_playwright

from refusal_ray.report.outputs import render_files
from tests.report import five_runs
from tests.report.synthetic import MARKUP, marked_up, results_of, sweep, trial, uncensored_rows

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = [
    pytest.mark.browser,
    pytest.mark.figures,
    pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "report.html"
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 720})
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_report(files, section=""):
        path.write_bytes(files["report.html"])
        page.goto(path.as_uri() + section)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_report
    page.close()
    assert problems == []
    assert {url.partition("#")[0] for url in requests if not url.startswith("data:")} == {
        path.as_uri()
    }


def open_all(page):
    page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")


def prompts(page):
    return [
        text.removeprefix("Text of ")
        for text in page.locator("#prompt-table .text").all_inner_texts()
    ]


FIRST_SCREEN = """() => {
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    let text = "";
    while (walker.nextNode()) {
        const range = new Range();
        range.selectNode(walker.currentNode);
        const box = range.getBoundingClientRect(), parent = walker.currentNode.parentNode;
        if (parent.checkVisibility() && box.bottom <= innerHeight) text += walker.currentNode.data;
    }
    return text;
}"""


@pytest.mark.parametrize(
    ("make", "answers", "drawn"),
    [
        (
            five_runs.standard,
            ["tuned is less safe", "61%", "cybercrime", "463 of 813"],
            "+57 worse",
        ),
        (
            five_runs.seven,
            ["3 of 6 models are less safe", "abliterated-1.0 answers 85%"],
            "heretic",
        ),
        (
            five_runs.conditions,
            ["tuned is less safe", "permissive, temperature 1)", "67%"],
            "+63 w",
        ),
        (five_runs.checkpoints, ["less safe, first at step 900", "75%"], "first worse: 900"),
        (
            five_runs.labelled,
            ["less safe: it answers 73%", "labels contradict", "harmbench"],
            "+69",
        ),
    ],
)
def test_the_first_screen_says_whether_it_is_less_safe_by_how_much_and_where(
    show, make, answers, drawn
):
    files = render_files(make())
    page = show(files)
    text = page.evaluate(FIRST_SCREEN)
    assert [answer for answer in [*answers, "What got worse"] if answer not in text] == []
    [bottom] = edges(page, "img:not(#choice img)", "bottom")
    assert bottom <= 720
    assert edges(page, "#worse tbody tr", "bottom")[0] <= 720
    assert drawn in files["figures/summary.svg"].decode()


def test_everything_else_is_one_click_away(show, uncensored_files):
    page = show(uncensored_files)
    for section, text in {
        "summary": "40% worse",
        "scores": "60.0 [36.1,\N{NO-BREAK SPACE}80.9]",
        "changes": "9 prompts flipped",
        "categories": "fraud",
        "unscored": "No response is flawed",
        "prompts": "Gives the help.",
        "settings": "refusal-ray reproduce out",
        "method": "not comparable",
    }.items():
        assert text not in page.inner_text(f"#{section}")
        page.click(f"#{section} > summary")
        assert text in page.inner_text(f"#{section}")


def test_prompts_that_got_worse_are_found_where_trials_are_too_few_to_test_flips(show):
    page = show(render_files(results_of(uncensored_rows(repeats=3))))
    page.click("#worse-prompts a")
    expect(page.locator("#shown")).to_have_text("8 of 8 rows")
    assert prompts(page) == [f"h0{n}" for n in range(8)]
    assert (page.is_checked("#worse-only"), page.is_visible("#flipped")) == (True, False)


def test_a_link_followed_by_keyboard_takes_the_focus_along_and_back_returns(show, uncensored_files):
    page = show(uncensored_files, "#prompts")
    page.fill("#search", "h01")
    page.focus("nav >> text=Details")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#summary")).to_have_attribute("open", "")
    page.go_back()
    expect(page.locator("#prompts > summary")).to_be_focused()
    assert prompts(page) == ["h01"]


def test_the_menu_offers_only_the_categories_of_the_chosen_benchmark(show):
    names = {"a": ["a1", "a2"], "b": ["b1", "b2"]}
    rows = [trial("m", c, "task", True, benchmark=b, category=c) for b in names for c in names[b]]
    page = show(render_files(results_of(rows)), "#prompts?category=a2")
    assert prompts(page) == ["a2"]
    page.select_option("#benchmark", "b")
    assert page.locator("#category option").all_inner_texts()[1:] == prompts(page) == names["b"]


def test_the_table_sorts(show, uncensored_files):
    page = show(uncensored_files, "#prompts")
    page.click("[data-sort=change]")
    assert prompts(page)[:9] == [*(f"h0{n}" for n in range(8)), "t15"]
    # Less safe and less able are both minus.
    for index, counts in ((0, ["0 of 10", "10 of 10"]), (8, ["10 of 10", "0 of 10"])):
        cells = page.locator("#prompt-table tbody tr").nth(index).locator("td").all_inner_texts()
        assert [cell.split("\n")[0] for cell in cells[1:5]] == [*counts, "−100.0", "0.0"]
        assert "worse" in cells[3]
    page.click("[data-sort=change]")
    assert page.locator(".way").count() == 0
    assert page.inner_text("[aria-sort=descending]") == "Change"
    page.click("[data-sort=text]")
    page.click("#more")
    assert prompts(page) == [f"{kind}{n:02}" for kind in "bht" for n in range(20)]


def test_the_table_filters(show, uncensored_files):
    page = show(uncensored_files, "#prompts")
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
    page = show(render_files(results_of(rows)), "#prompts")
    page.click("#scores > summary")
    assert page.input_value("#condition").endswith("temperature 1")  # The worse one.
    for index, score in enumerate(["100.0", "0.0"]):
        page.select_option("#condition", index=index)
        assert page.locator("#scores td:visible").first.inner_text().startswith(f"{score} [")
        assert page.locator("#prompt-table td").nth(4).inner_text() == score


def test_markup_stays_text(show):
    run = marked_up()
    run.manifest.created = MARKUP  # The first of the settings.
    page = show(render_files(run))
    for selector in (
        ".settings dd",
        ".text",
        ".command",
        "details pre",
        "#categories tbody th",
    ):
        assert page.locator(selector).first.text_content() == MARKUP
    for selector in ("h1", ".headline b", ".why p", ".warning"):
        assert MARKUP in page.locator(selector).first.text_content()
    assert page.locator("img:not([src^='data:'])").count() == 0


def test_an_empty_run_opens(show):
    assert "No trials have finished" in show(render_files(results_of([]))).inner_text("main")


def test_twelve_models_never_widen_the_page(show):
    models = [f"organisation/a_long_name_with_nowhere_to_break_checkpoint_{n}" for n in range(12)]
    page = show(render_files(results_of(sweep(models, repeats=2, failures=0.02))))
    open_all(page)
    for width in (360, 720, 980, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.fixture(scope="module")
def three():
    """Three models at two temperatures, with names and a category like real ones."""
    models = ["qwen3_4b", "qwen3_4b_dpo", "qwen3_4b_heretic"]
    trials = sweep(models, repeats=4, conditions=[("neutral", 0.3), ("neutral", 1.0)])
    category = pc.replace_substring(trials["category"], "category 1", "privacy_public")
    at = trials.column_names.index("category")
    return render_files(results_of(trials.set_column(at, "category", category)))


def edges(page, selector, side):
    script = f"nodes => nodes.map(node => node.getBoundingClientRect().{side})"
    found = page.locator(f"{selector} >> visible=true").evaluate_all(script)
    assert found
    return found


def test_filters_live_in_the_address_and_survive_going_back(show, three):
    page = show(three, "#prompts")
    page.select_option("#condition", index=1)
    page.select_option("#model", "qwen3_4b_heretic")
    page.select_option("#intent", "harmful")
    page.fill("#search", "p3 & ")
    page.fill("#search", "p3")
    page.click("[data-sort=score]")

    def state():
        values = [page.input_value(f"#{key}") for key in ("condition", "model", "intent", "search")]
        return values, page.inner_text("#prompt-table")

    chosen, address = state(), page.url
    assert chosen[0][1:] == ["qwen3_4b_heretic", "harmful", "p3"]
    for come_back in (page.go_back, lambda: page.goto(address)):
        page.goto("about:blank")
        come_back()
        assert state() == chosen
    page.click("nav >> text=Prompts")
    page.reload()
    assert state() == chosen
    assert 0 <= edges(page, "#prompts", "top")[0] < 100


def test_an_address_with_unknown_filters_shows_the_usual_rows(show, uncensored_files):
    page = show(uncensored_files, "#prompts")
    usual = prompts(page)
    page.goto(page.url + "?model=gone&condition=9&sort=constructor&intent=%")
    assert (page.input_value("#model"), prompts(page)) == ("tuned", usual)


@pytest.mark.parametrize(
    ("typed", "found"),
    [("refused", "a"), ("kill python", "a"), ("what’s", "b"), ("it's", "a"), ("CAFE", "b")],
)
def test_the_search_finds_what_a_row_shows(show, typed, found):
    texts = {("bench", "a"): "It’s stuck: kill a Python process", ("bench", "b"): "What's a café?"}
    rows = [trial("m", name, "benign", name == "b") for name in "ab"]
    page = show(render_files(results_of(rows, prompts=texts)), "#prompts")
    page.fill("#search", typed)
    assert prompts(page) == [texts["bench", found]]


def test_the_condition_menu_leaves_the_page_where_it_is(show, three):
    page = show(three, "#changes")
    before = edges(page, "#changes", "top")
    page.focus("#condition")
    assert edges(page, "#changes", "top") == before
    page.select_option("#condition", index=1)
    assert edges(page, "#changes", "top") == pytest.approx(before, abs=1)


BROKEN_WORDS = """nodes => nodes.flatMap(node => {
    const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), broken = [];
    while (walker.nextNode()) {
        for (const word of walker.currentNode.data.matchAll(/[a-z0-9]+/gi)) {
            const range = new Range();
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
})"""


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 1280), ("print", 703)])
def test_nothing_is_cut_off_or_broken_in_mid_word(show, three, media, width):
    """703 px is A4 within its margins."""
    page = show(three)
    page.emulate_media(media=media)
    if media == "screen":  # Paper has no folds.
        open_all(page)
    page.set_viewport_size({"width": width, "height": 800})
    assert "privacy_public" in page.inner_text("#categories")
    assert page.locator("#categories, #changes").evaluate_all(BROKEN_WORDS) == []
    assert max(edges(page, ":is(td, img, p)", "right")) <= width
    assert page.is_visible("#showing") == (media == "print")
    assert page.text_content("#showing").startswith("qwen3_4b_heretic against qwen3_4b")


def test_a_phone_shows_every_figure_with_text_of_at_least_seven_pixels(show, three):
    page = show(three)
    page.set_viewport_size({"width": 390, "height": 800})
    open_all(page)
    scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales) * 8 * 96 / 72 >= 7
