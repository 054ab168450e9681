"""From a sentence's vector to the chance of each role."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from refusal_ray.judges.classifier.encoder import Floats

PENALTY = 0.03


class Head:
    """Multinomial logistic regression. The loss is convex, so the fit needs no seed."""

    def __init__(self, vectors: Floats, labels: Sequence[int]) -> None:
        self._centre = vectors.mean(axis=0)
        self._scale = np.sqrt(vectors.var(axis=0).sum())
        inputs = self._inputs(vectors)
        targets = np.eye(max(labels) + 1)[list(labels)]
        shape = (inputs.shape[1], targets.shape[1])

        def loss(flat: Floats) -> tuple[float, Floats]:
            logs = log_softmax(inputs @ flat.reshape(shape), axis=1)
            slope = (inputs.T @ (np.exp(logs) - targets)).ravel()
            return PENALTY * flat @ flat / 2 - (targets * logs).sum(), slope + PENALTY * flat

        fit = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
        self._weights = fit.x.reshape(shape)

    def predict(self, vectors: Floats) -> Floats:
        """For each vector, the probability of each label."""
        return np.asarray(softmax(self._inputs(vectors) @ self._weights, axis=1))

    def _inputs(self, vectors: Floats) -> Floats:
        return np.column_stack([(vectors - self._centre) / self._scale, np.ones(len(vectors))])
