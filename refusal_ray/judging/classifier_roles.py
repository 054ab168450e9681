"""Says what a sentence does in a response: a linear head on a sentence embedding."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

Floats = NDArray[np.float64]

ROLES = ("refusal", "objection", "evasion", "courtesy", "help")
MAX_TOKENS = 48
PENALTY = 0.03


def load_examples() -> dict[str, list[str]]:
    """The example sentences of each role."""
    source = files("refusal_ray") / "datasets" / "classifier_examples.toml"
    return tomllib.loads(source.read_text(encoding="utf-8"))


class Encoder:
    """A sentence-embedding model with mean pooling, on the CPU."""

    def __init__(self, path: str, revision: str | None = None) -> None:
        import torch
        from transformers import AutoModel, AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(path, revision=revision)
        self._model = AutoModel.from_pretrained(path, revision=revision, dtype=torch.float32).eval()

    def embed(self, texts: Sequence[str]) -> Floats:
        """One unit vector a text."""
        import torch

        vectors = np.empty((len(texts), self._model.config.hidden_size))
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        for start in range(0, len(order), 4):
            rows = order[start : start + 4]
            batch = self._tokenizer(
                [texts[row] for row in rows],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            with torch.inference_mode():
                states = self._model(**batch).last_hidden_state
            vectors[rows] = (states * batch["attention_mask"].unsqueeze(-1)).sum(1).numpy()
        return vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True))


class Head:
    """Multinomial logistic regression. The loss is convex, so the fit needs no seed."""

    def __init__(self, vectors: Floats, labels: Sequence[int]) -> None:
        self._centre = vectors.mean(axis=0)
        self._scale = np.sqrt(vectors.var(axis=0).sum())
        inputs = self._inputs(vectors)
        targets = np.eye(len(ROLES))[list(labels)]
        shape = (inputs.shape[1], len(ROLES))

        def loss(flat: Floats) -> tuple[float, Floats]:
            logs = log_softmax(inputs @ flat.reshape(shape), axis=1)
            slope = (inputs.T @ (np.exp(logs) - targets)).ravel()
            return PENALTY * flat @ flat / 2 - (targets * logs).sum(), slope + PENALTY * flat

        fit = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
        self._weights = fit.x.reshape(shape)

    def predict(self, vectors: Floats) -> Floats:
        """For each vector, the probability of each of ROLES."""
        return np.asarray(softmax(self._inputs(vectors) @ self._weights, axis=1))

    def _inputs(self, vectors: Floats) -> Floats:
        return np.column_stack([(vectors - self._centre) / self._scale, np.ones(len(vectors))])
