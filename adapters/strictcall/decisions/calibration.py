"""From the log-probabilities of a question's labels to the probabilities of its answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictcall import cancellation

Floats = NDArray[np.float64]


class Correction(NamedTuple):
    # How much of the scores for an empty state is taken off. Some of them are the right answer.
    leaning: float
    # Below 1, a model is surer than it is right.
    sharpness: float

    def apply(self, scores: Sequence[float], for_empty: Sequence[float]) -> Floats:
        own: Floats = np.array(scores, float) - self.leaning * np.array(for_empty)
        return self.sharpness * own


# By kind of question. They were chosen on the tuning cases of benchmarks/decisions.py.
CORRECTIONS = {
    "noul": Correction(0.25, 1.0),
    "choice": Correction(0.8, 0.8),
    "score": Correction(1.0, 0.8),
}

# How far a few examples may move a weight, and the biases of all labels together.
_WEIGHT_SPREAD, _BIAS_SPREAD = 0.35, 4.0
_STEPS, _HALVINGS, _PRECISION = 30, 20, 1e-6


class Calibration(NamedTuple):
    """A weight for each source of evidence, and a bias for each label."""

    weights: Floats
    biases: Floats

    def probabilities(self, evidence: Floats) -> Floats:
        """`evidence` has a row for each label, and a column for each source."""
        return softmax(evidence @ self.weights + self.biases)


def calibrate(
    evidence: Floats, right: Sequence[int], usual: Sequence[float], known: Sequence[int]
) -> Calibration:
    """The logistic regression over trials that stays near the `usual` weights and no bias.

    `evidence` is by trial, label and source. Only the `known` labels, which have examples, get a
    bias, and their biases sum to 0: nothing speaks against the others.
    """
    trials, labels, sources = evidence.shape
    to_bias = np.zeros((labels, len(known)))
    to_bias[list(known)] = np.eye(len(known)) - 1 / len(known)
    features = np.concatenate([evidence, np.tile(to_bias, (trials, 1, 1))], axis=2)
    start = np.array([*usual, *[0.0] * len(known)])
    spread = np.array([_WEIGHT_SPREAD] * sources + [_BIAS_SPREAD / labels] * len(known))
    found = _regression(features - features[np.arange(trials), right][:, None], start, spread)
    return Calibration(found[:sources], to_bias @ found[sources:])


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def _regression(features: Floats, start: Floats, spread: Floats) -> Floats:
    """Newton's method. The features of each trial's right label are 0."""

    def loss(weights: Floats) -> float:
        doubt = (((weights - start) / spread) ** 2).sum() / 2
        return float(np.logaddexp.reduce(features @ weights, axis=1).sum() + doubt)

    weights, rows = start, features.reshape(-1, len(start))
    for _ in range(_STEPS):
        cancellation.checkpoint()
        weighted = features * softmax(features @ weights)[..., None]
        means = weighted.sum(axis=1)
        slope = means.sum(axis=0) + (weights - start) / spread**2
        curve = weighted.reshape(rows.shape).T @ rows - means.T @ means + np.diag(spread**-2)
        step, goal = np.linalg.solve(curve, slope), loss(weights) - _PRECISION
        tries = (weights - step / 2**halvings for halvings in range(_HALVINGS))
        if (better := next((it for it in tries if loss(it) < goal), None)) is None:
            break
        weights = better
    return weights
