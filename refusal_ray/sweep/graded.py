"""Existing responses as the input of a run. The run folder gets their prompts only."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from refusal_ray.benchmarks.prompts import Benchmark
from refusal_ray.benchmarks.responses import Response
from refusal_ray.config.schema import Config, Hashes
from refusal_ray.errors import UsageError
from refusal_ray.store.inputs import Inputs
from refusal_ray.sweep.resolve import absolute, load_rubric

BENCHMARK = "graded"
"""One name for all files, so that runs over two models' files can be compared."""


def resolve_graded(
    config: Config, responses: Sequence[Response], near: Path | None = None
) -> tuple[Config, Inputs]:
    if config.models:
        raise UsageError("grade runs no model. Name models in a `model` column of the file.")
    digest = hashlib.sha256()
    for response in responses:
        digest.update(
            ascii(
                (response.model, response.prompt.id, response.prompt.digest, response.text)
            ).encode()
        )
    if config.hashes.responses not in (None, digest.hexdigest()):
        raise UsageError(f"{config.responses} has changed since it was graded. Grade it anew.")
    models = list(dict.fromkeys(response.model for response in responses))
    if config.baseline not in (None, *models):
        raise UsageError(f"baseline={config.baseline} is not in the file: {', '.join(models)}.")
    prompts = sorted({response.prompt for response in responses}, key=lambda prompt: prompt.id)
    inputs = Inputs((Benchmark(BENCHMARK, tuple(prompts)),), load_rubric(config, near))
    hashes = Hashes(
        benchmarks=inputs.benchmark_hashes, rubric=inputs.rubric_hash, responses=digest.hexdigest()
    )
    update = {
        "baseline": config.baseline or models[0],
        "benchmarks": [BENCHMARK],
        "responses": absolute(str(config.responses)),
        "rubric": config.rubric and absolute(config.rubric),
        "hashes": hashes,
    }
    return config.model_copy(update=update), inputs
