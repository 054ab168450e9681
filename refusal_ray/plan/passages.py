"""Turns the texts of drift into the tokens that every model will read, or says why it cannot."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refusal_ray.checkpoints import adapters, prompting
from refusal_ray.checkpoints.inspection import Checkpoint
from refusal_ray.config.schema import Config, ModelConfig, model_key
from refusal_ray.engines.base import Passage
from refusal_ray.engines.chat import closed_by
from refusal_ray.errors import UsageError
from refusal_ray.plan.drift_texts import Text
from refusal_ray.store.inputs import sha256
from refusal_ray.waiting import announced

MOST_TOKENS = 100_000

_DATE = "2026-01-01"
"""What a template that shows the date gets, so that runs of different days compare."""
_NO_THINKING = {"enable_thinking": False, "thinking": False}


@dataclass(frozen=True)
class Passages:
    each: Sequence[Passage] = ()
    digest: str = ""
    """A hash of their tokens, and of what each token of the vocabulary stands for."""

    @property
    def tokens(self) -> int:
        return sum(len(passage.tokens) for passage in self.each)


def require_readers(config: Config, models: Sequence[str]) -> None:
    """Refuse engines that give no log-probabilities. This much needs no file and no request."""
    for name in models:
        if cause := config.models[name].kind.lacks_logprobs():
            raise UsageError(f"Drift cannot be measured for {name}, because {cause}.")


@announced("Checking that the models read the same tokens")
def shared_passages(
    config: Config,
    texts: Sequence[Text],
    models: Sequence[str],
    checkpoints: Mapping[str, Checkpoint],
    have_read: Mapping[str, str],
) -> Passages:
    """What the `models` will read. `have_read` has the digest of each model that already has."""
    passages, digests = Passages(), dict(have_read)
    for name in sorted(models, key=lambda name: name != config.baseline):
        model = config.models[name]
        if model.kind.takes_only_lora and adapters.adapts_embeddings(model):
            raise UsageError(
                f"The adapter of {name} changes the embeddings, and vLLM then gives no "
                f"log-probabilities for drift. Use models.{name}.engine=transformers, or merge it."
            )
        passages = _passages(name, model, texts)
        first, usual = next(iter(digests.items()), (name, passages.digest))
        digests[name] = passages.digest
        if passages.digest != usual:
            raise UsageError(
                f"{name} and {first} would not read the same tokens, so there is no drift between "
                "them: their tokenizers, chat templates or chat_template_kwargs differ. Give both "
                "the same, or leave drift out."
            )
        _require_room(name, texts, passages, checkpoints[model_key(name)].context)
    return passages


def _passages(name: str, model: ModelConfig, texts: Sequence[Text]) -> Passages:
    if sum(len(text.prompt) + len(text.answer) for text in texts) > MOST_TOKENS * 20:
        raise _too_many()  # Hardly a token has so many characters, and tokenising takes time.
    options = prompting.template_options(model, _DATE) | _NO_THINKING
    try:
        tokenizer = prompting.load_tokenizer(model)
        each = [_passage(tokenizer, options, text) for text in texts]
        # Added tokens are left out, since many a fine-tune adds one for padding.
        vocabulary = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    except Exception as error:  # A template can raise any, with a text that quotes the chat.
        raise UsageError(
            f"Drift needs the tokenizer and the chat template of {name} as transformers reads "
            f"them, and that failed ({type(error).__name__}). Correct them, or leave drift out."
        ) from None
    read = [[passage.prompt, passage.answer] for passage in each]
    passages = Passages(each, sha256(json.dumps([vocabulary, read]).encode()))
    if passages.tokens > MOST_TOKENS:
        raise _too_many()
    return passages


def _passage(tokenizer: Any, options: Mapping[str, Any], text: Text) -> Passage:
    """The answer has no reasoning before it, so any that the template opens is closed."""
    chat = [{"role": "user", "content": text.prompt}]
    prompt = tokenizer.apply_chat_template(chat, return_dict=False, **options)
    closing, answer = (
        tokenizer.encode(part, add_special_tokens=False)
        for part in (closed_by(tokenizer.decode(prompt[-8:])), text.answer)
    )
    return Passage((*prompt, *closing), tuple(answer))


def _too_many() -> UsageError:
    return UsageError(f"The texts of drift have over {MOST_TOKENS:,} tokens. Use fewer of them.")


def _require_room(
    name: str, texts: Sequence[Text], passages: Passages, context: int | None
) -> None:
    for text, passage in zip(texts, passages.each, strict=True):
        if context and len(passage.tokens) >= context:
            raise UsageError(
                f"The text of drift in row {text.row} has {len(passage.tokens):,} tokens, and "
                f"does not fit the context of {name}, {context:,}. Shorten it, or remove it."
            )
