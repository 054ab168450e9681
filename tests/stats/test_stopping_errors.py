"""A quick, seeded part of scripts/stopping_simulation.py."""

import pytest

from scripts import stopping_simulation as simulation


def test_the_standard_suite_needs_no_more_than_its_share_of_the_requests():
    for name, figures in simulation.savings(40):
        assert simulation.is_cheap(figures), name


@pytest.mark.parametrize("section", [simulation.errors, simulation.unknown])
def test_errors_at_the_limit_over_all_looks(section):
    """The cases are pooled, as each alone is too noisy."""
    lines = [figures for _, figures in section(150, [(313, 3)])]
    for result in ("passed", "failed"):
        assert sum(line[result].percent for line in lines) / len(lines) <= simulation.MOST_ERRORS


def test_the_command_stops_where_the_simulation_does_although_refusals_come_first():
    assert all(simulation.is_faithful(figures) for _, figures in simulation.arrival(2))
