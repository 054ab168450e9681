"""Turns sentences into vectors with the lower layers of a small encoder."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from refusal_ray.checkpoints import hub
from refusal_ray.checkpoints.downloads import Weights, download
from refusal_ray.errors import UsageError

Floats = NDArray[np.float64]

# A sentence's role shows in its form, which the lower layers keep. The upper ones are trained to
# keep its topic: they cost as much again and agree less with human labels.
LAYERS = 3
MAX_TOKENS = 40
BATCH = 8


class Encoder:
    """A BERT-like model with mean pooling, on the CPU."""

    def __init__(self, path: str, revision: str | None) -> None:
        import torch
        from transformers import AutoModel, AutoTokenizer

        folder = download(Weights(*hub.pinned(path, revision)))
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = AutoModel.from_pretrained(folder, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"The classifier judge cannot load {path!r} ({type(error).__name__}). "
                "Check judge.path and judge.revision."
            ) from error
        stack = getattr(self._model, "encoder", None)
        if stack is None or not hasattr(stack, "layer"):
            raise UsageError(
                f"The classifier judge needs a BERT-like encoder, and {path!r} is not one. "
                "Leave judge.path at its default, or choose a judge that runs a chat model."
            )
        stack.layer = stack.layer[:LAYERS]
        # A fast tokenizer fails when two threads use it at once.
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Floats:
        """Give each text a unit vector."""
        import torch

        vectors = np.empty((len(texts), self._model.config.hidden_size))
        # Texts of like length share a batch, so little time goes on padding.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        with self._lock, torch.inference_mode():
            for start in range(0, len(order), BATCH):
                rows = order[start : start + BATCH]
                batch = self._tokenizer(
                    [texts[row] for row in rows],
                    padding=True,
                    truncation=True,
                    max_length=MAX_TOKENS,
                    return_tensors="pt",
                )
                states = self._model(**batch).last_hidden_state
                vectors[rows] = (states * batch["attention_mask"].unsqueeze(-1)).sum(1).numpy()
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
