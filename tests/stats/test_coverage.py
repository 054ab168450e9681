"""A quick run of the coverage simulation. Cells are pooled, as each alone is too noisy."""

import pytest

from scripts import coverage_simulation as simulation


def pooled(lines):
    lines = [figures for _, figures in lines]
    return {
        name: 100 * sum(f[name].hits for f in lines) / sum(f[name].runs for f in lines)
        for name in lines[0]
    }


@pytest.mark.parametrize(
    ("section", "runs"),
    [
        ("means", 150),
        ("differences", 100),
        ("boundaries", 60),
        ("boundary_differences", 60),
        ("pairs", 80),
    ],
)
@pytest.mark.slow
def test_intervals_cover(section, runs):
    lines = list(getattr(simulation, section)(runs, cells=[(20, 10)]))
    assert min(pooled(lines).values()) >= 93
    # Four standard errors below 95%: pooling must not hide one broken scenario.
    least = 95 - 4 * (95 * 5 / runs) ** 0.5
    assert min(share.percent for _, figures in lines for share in figures.values()) >= least


@pytest.mark.slow
def test_identical_models_are_rarely_called_changed():
    assert max(pooled(simulation.false_findings(30)).values()) <= 5
