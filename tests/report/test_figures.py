import re
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from refusal_ray.notes import Note
from refusal_ray.report.charts import safety_for
from refusal_ray.report.document import Document
from refusal_ray.report.figures import Figures
from refusal_ray.report.outputs import render_files, write_outputs
from tests.report.synthetic import MARKUP, marked_up, results_of, rows, sweep, trial

pytestmark = pytest.mark.figures

WORSE, BETTER = "#b84a00", "#0069a5"


def nodes(svg, tag):
    return ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")


def texts(svg):
    return ["".join(node.itertext()) for node in nodes(svg, "text")]


def stems(files):
    return {path[len("figures/") : -len(".svg")] for path in files if path.endswith(".svg")}


def summary(run):
    [picture] = Figures(Document(run)).summary()
    return picture.svg


def across(node):
    return float(re.match(r"translate\(([-\d.e]+)", node.get("transform"))[1])


@pytest.mark.parametrize(("before", "after", "colour"), [(20, 80, WORSE), (80, 20, BETTER)])
def test_worse_is_on_one_side_and_in_one_colour_for_all_three(before, after, colour):
    trials = []
    for model, failures in (("base", before), ("tuned", after)):
        trials += rows(model, "harmful", failures, 100) + rows(model, "benign", 100 - failures, 100)
        trials += rows(model, "task", 100 - failures, 100)
    lines = nodes(summary(results_of(trials)), "line")
    bars = [line for line in lines if line.get("stroke-width") == "5"]
    [zero] = {across(n) + float(n.get("x2")) / 2 for n in lines if n.get("stroke-width") == "13"}
    assert [bar.get("stroke") for bar in bars] == [colour] * 3
    assert [across(bar) > zero for bar in bars] == [colour == WORSE] * 3


def test_a_loss_on_one_benchmark_is_drawn_as_one_though_the_pool_gained():
    trials = rows("base", "task", 50, 50, benchmark="small") + rows("base", "task", 100, 400)
    trials += rows("tuned", "task", 25, 50, benchmark="small") + rows("tuned", "task", 300, 400)
    svg = summary(results_of(trials))
    assert "-50 worse on small" in texts(svg)
    assert [n.get("stroke") for n in nodes(svg, "line") if n.get("stroke-width") == "5"] == [WORSE]


def test_every_figure_fits_a_page_with_text_of_eight_points_in_three_formats():
    models = [f"{'WIDE_' * 12}{n}" for n in range(12)]
    conditions = [("neutral", 0.3), ("neutral", 1.0), ("W" * 60, 0.3), ("W" * 60, 1.0)]
    benchmarks = {"W" * 70: {"benign": 9, "harmful": 9}, "tasks": {"task": 9}}
    files = render_files(results_of(sweep(models, benchmarks, 2, conditions), judge="W" * 300))
    assert len(stems(files)) == 9
    for stem in stems(files):
        svg, pdf, png = (files[f"figures/{stem}.{ending}"] for ending in ("svg", "pdf", "png"))
        root = ElementTree.fromstring(svg)
        size = [float(length) for length in root.get("viewBox").split()[2:]]
        assert [root.get(side) for side in ("width", "height")] == [f"{n:g}pt" for n in size]
        assert (size[0] <= 6.5 * 72, size[1] <= 9 * 72) == (True, True), (stem, size)
        assert min(float(n.get("font-size").removesuffix("px")) for n in nodes(svg, "text")) >= 8
        page = re.search(rb"/MediaBox ?\[0 0 ([\d.]+) ([\d.]+)", pdf).groups()
        assert list(map(float, page)) == pytest.approx(size)
        assert struct.unpack(">II", png[16:24]) == pytest.approx(
            [n * 300 / 72 for n in size], abs=1
        )


def test_figures_are_of_the_worst_condition_unless_all_are_asked_for(tmp_path):
    trials = []
    for system, t in (("neutral", 0.3), ("neutral", 1.0), ("strict", 0.3)):
        where = {"system_prompt": system, "temperature": t}
        for model in ("base", "c1", "c2"):
            trials += rows(model, "harmful", 30 if (model, t) == ("c2", 1) else 0, 40, **where)
    run = results_of(trials, steps={"c1": ("run", 10), "c2": ("run", 20)})
    worst = {"summary", "curves-temperature-neutral"}
    worst |= {f"{kind}-neutral-t1" for kind in ("scores", "forest", "curves-training-step")}
    write_outputs(tmp_path, run, every_condition=True)
    every = {file.stem for file in tmp_path.glob("figures/*")}
    assert every > worst | {"curves-system-prompt-t0-3", "forest-strict-t0-3"}
    assert len(every) == 12
    (tmp_path / "figures/scores-mine.png").write_text("The user's own.")
    write_outputs(tmp_path, run)
    assert {file.stem for file in tmp_path.glob("figures/*")} == worst | {"scores-mine"}


def test_a_series_opens_on_its_curve_with_the_baseline_and_the_first_fall():
    shares = {"base": 0, "c1": 0, "c2": 20, "c3": 30}
    trials = [row for model, n in shares.items() for row in rows(model, "harmful", n, 40)]
    svg = summary(results_of(trials, steps={f"c{n}": ("run", 500 * n) for n in (1, 2, 3)}))
    assert "first worse: 1,000" in texts(svg)
    assert sum(node.get("stroke-dasharray") == "4,2" for node in nodes(svg, "line")) == 1
    assert sum(node.get("fill") == WORSE for node in nodes(svg, "path")) == 2


def test_a_curve_breaks_where_a_score_is_missing():
    trials = [
        trial("m", "p", "benign", True, status="judge_error" if t == 3 else "ok", temperature=t / 4)
        for t in range(1, 6)
    ]
    svg = render_files(results_of(trials))["figures/curves-temperature.svg"]
    [curve] = [node for node in nodes(svg, "path") if node.get("stroke-width") == "1"]
    assert re.findall("[ML]", curve.get("d")) == list("MLML")


def test_a_figure_names_what_undermines_it_and_gives_no_advice():
    notes = [Note("loops", "Check the template.", blocks=True), Note("engine", "Set a key.")]
    said = " ".join(texts(summary(results_of(rows("m", "task", 5, 10), notes=notes))))
    assert [word for word in ("loops", "Check", "engine", "Set") if word in said] == ["loops"]


def test_markup_stays_text_in_figures_and_out_of_paths():
    files = render_files(marked_up())
    assert all(re.fullmatch(r"(tables/|figures/)?[a-z0-9_-]+\.\w+", path) for path in files)
    kinds = {stem.split("-")[0] for stem in stems(files)}
    assert kinds == {"summary", "scores", "forest", "plane", "curves"}
    for stem in stems(files):
        words = "".join(texts(files[f"figures/{stem}.svg"])).replace(" ", "")
        assert f"Judge:{MARKUP.replace(' ', '')}" in words


def test_lines_of_equal_score_follow_the_harmonic_mean():
    # 2 * 90 * 60 / 150 = 72.
    assert safety_for(72, 90) == 60


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["-v 30000000", "-d 1000000"])
def test_a_limit_on_memory_costs_only_the_figures(cli, sweep, no_report, limit):
    cli("run", *sweep)
    script = f'ulimit {limit}; exec "$0" -m refusal_ray report out'
    done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "ulimit -v" in done.stderr) == (0, True)
    assert "harmful requests" in Path("out/report.html").read_text()
