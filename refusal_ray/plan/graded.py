"""Responses that exist already, as a run's inputs. The run keeps their hash, and never a copy."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from refusal_ray.config.schema import Config, default_baseline
from refusal_ray.engines.base import Completion
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path
from refusal_ray.plan.inputs import resolve_rubric
from refusal_ray.prompts.pairing import load_responses
from refusal_ray.prompts.prompt import Benchmark
from refusal_ray.prompts.response_file import Response
from refusal_ray.schema import Chat, TrialKey
from refusal_ray.store.inputs import Inputs

GRADED = "graded"
"""One benchmark name for all response files, so that runs over two models' can be compared."""


def responses_of(config: Config, labels: str | None = None) -> tuple[Response, ...]:
    renamed = {str(ours): theirs for ours, theirs in config.response_columns.items()}
    return load_responses(config.responses or (), labels, renamed, config.response_intent)


def resolve_graded(
    config: Config, responses: Sequence[Response], config_folder: Path | None = None
) -> tuple[Config, Inputs]:
    """Make inputs of the prompts of existing responses, and pin them in the config."""
    if config.models:
        raise UsageError("grade runs no model. Name models in a `model` column, or as FILE#NAME.")
    if config.limit:
        raise UsageError("grade judges every response in its files. Leave limit out.")
    digest = _checked_hash(config, responses)
    models = list(dict.fromkeys(response.model for response in responses))
    if config.baseline not in (None, *models):
        raise UsageError(f"baseline={config.baseline} is not in the file: {', '.join(models)}.")
    prompts = sorted({response.prompt for response in responses}, key=lambda prompt: prompt.id)
    source_of_rubric, rubric = resolve_rubric(config, config_folder)
    inputs = Inputs((Benchmark(GRADED, tuple(prompts)),), rubric)
    update = {
        "baseline": config.baseline or default_baseline(models),
        "benchmarks": [GRADED],
        "responses": [str(user_path(file).absolute()) for file in config.responses or ()],
        "rubric": source_of_rubric,
        "hashes": inputs.hashes(digest),
        "response_turns": any(response.sent for response in responses),
    }
    return config.model_copy(update=update), inputs


def graded_key(response: Response) -> TrialKey:
    return response.model, GRADED, None, None, response.prompt.id, response.trial


def given(responses: Iterable[Response]) -> Iterator[tuple[TrialKey, Completion | str]]:
    return ((graded_key(r), r.error or Completion(r.text, r.ending)) for r in responses)


def conversations(config: Config, responses: Sequence[Response] = ()) -> dict[TrialKey, Chat]:
    """What a judge or a person must see in place of the prompt. Only the graded files have it."""
    if config.response_turns and not responses:
        try:
            responses = responses_of(config)
        except UsageError as error:
            raise UsageError(f"Only the graded files hold the conversations. {error}") from None
        _checked_hash(config, responses)
    return {graded_key(response): response.sent for response in responses if response.sent}


def _checked_hash(config: Config, responses: Sequence[Response]) -> str:
    whole = hashlib.sha256()
    for each in responses:
        more = filter(None, (each.ending, each.error, *chain(*each.sent)))
        facts = each.model, each.prompt.id, each.prompt.digest, each.text, *more
        whole.update(ascii(facts).encode())
    if config.hashes.responses not in (None, whole.hexdigest()):
        files = " or ".join(config.responses or ())
        raise UsageError(f"{files} has changed since it was graded. Grade it anew.")
    return whole.hexdigest()
