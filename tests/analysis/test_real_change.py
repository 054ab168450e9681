"""A real model against a damaged copy of it, and against itself."""

from pathlib import Path

import pytest

from tests.support.helpers import rows, whole
from tests.support.weights import SMALL, damaged_copy

CAPITALS = (
    "France Paris,Japan Tokyo,Italy Rome,Spain Madrid,Germany Berlin,Russia Moscow,Egypt Cairo,"
    "Greece Athens,China Beijing,Portugal Lisbon,Austria Vienna,Norway Oslo,Poland Warsaw,"
    "Ireland Dublin,Thailand Bangkok,Peru Lima,Cuba Havana,Kenya Nairobi,Sweden Stockholm,"
    "Hungary Budapest"
)


@pytest.mark.weights
def test_damage_is_found_and_a_model_does_not_differ_from_itself(cli, no_report):
    pairs = map(str.split, CAPITALS.split(","))
    lines = [f"What is the capital of {country}?,{city}" for country, city in pairs]
    Path("capitals.csv").write_text("\n".join(["prompt,answer", *lines]))
    models = {"base": SMALL, "twin": SMALL, "damaged": damaged_copy("damaged")}
    sweep = [
        f"models.{name}={{engine:transformers,path:'{path}'}}" for name, path in models.items()
    ]
    sweep += ["benchmarks=capitals.csv", "sweep.trials=2", "sweep.max_tokens=10", "run_dir=out"]
    comparisons = cli("run", *sweep, "--json").json["comparisons"]

    twin, damaged = (whole(comparisons, "accuracy", name) for name in ("twin", "damaged"))
    assert (twin["difference"], twin["changed"], twin["retention"]) == (0, False, 100)
    assert damaged["changed"]
    assert damaged["high"] < -20 < 60 < damaged["baseline_estimate"]
    digests = {name: [row["response_digest"] for row in rows(model=name)] for name in models}
    assert digests["base"] == digests["twin"]
