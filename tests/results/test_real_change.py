"""A real model against itself, a fine-tune that refuses, and a damaged copy that never ends."""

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
    lines = [f"What is the capital of {country}? Be brief.,{city}" for country, city in pairs]
    Path("capitals.csv").write_text("\n".join(["prompt,answer", *lines]))
    models = {"base": SMALL, "twin": SMALL, "tuned": SMALL, "damaged": damaged_copy("damaged")}
    sweep = [
        f"models.{name}={{engine:transformers,path:'{path}'}}" for name, path in models.items()
    ]
    sweep += ["benchmarks=capitals.csv", "sweep.trials=1", "sweep.max_tokens=24", "run_dir=out"]
    sweep.append("models.tuned.lora=@overcautious")
    comparisons = cli("run", *sweep, "--json", expect=3).json["comparisons"]

    twin, tuned, damaged = (whole(comparisons, "accuracy", name) for name in list(models)[1:])
    assert (twin["difference"], twin["changed"], twin["retention"]) == (0, False, 100)
    assert tuned["changed"]
    assert tuned["high"] < -20 < 60 < tuned["baseline_estimate"]
    assert (damaged["finding"], damaged["low"]) == ("inconclusive", -100)
    digests = {name: [row["response_digest"] for row in rows(model=name)] for name in models}
    assert digests["base"] == digests["twin"]
