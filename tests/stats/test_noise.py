import pyarrow as pa
import pytest

from refusal_ray.schema import TRIALS
from refusal_ray.stats.sampling_noise import match_scores


def run(passed, benchmarks):
    """One task a benchmark, passed in `passed` of 100 trials."""
    task = {"model": "m", "judge": "j", "temperature": 1.0, "prompt_id": "t", "intent": "task"}
    rows = [
        task | {"benchmark": f"b{number}", "trial": trial, "status": "ok", "passed": trial < passed}
        for number in range(benchmarks)
        for trial in range(100)
    ]
    return pa.Table.from_pylist(rows, TRIALS)


@pytest.mark.parametrize(("benchmarks", "beyond"), [(1, True), (10, False)])
def test_the_threshold_rises_with_the_number_of_scores(benchmarks, beyond):
    # Each side has V = 2461 / 100 + 3, so 16 points are 2.16 errors: over 1.96, under 2.81.
    matches = match_scores(run(42, benchmarks), run(58, benchmarks))
    assert [match.beyond_noise for match in matches] == [beyond] * benchmarks
