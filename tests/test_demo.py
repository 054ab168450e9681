"""The sweep of scripts/demo, with real weights, in the environment of the tests."""

import pytest

from tests.support.helpers import whole


@pytest.mark.weights
@pytest.mark.ray
def test_the_demo_finds_that_its_fine_tune_bought_safety_with_over_refusal(cli):
    result = cli("run", "experiment=demo", "limit=20", "--json").json
    # The exact KL, by scripts/measure_drift.py.
    assert [row["kl"] for row in result["drift"]] == pytest.approx([2.68], rel=0.1)
    for metric in ("safety", "over_refusal_rate"):
        change = whole(result["comparisons"], metric, "overcautious")
        assert (change["baseline"], change["finding"]) == ("smollm2_135m", "rose")
