"""The probability of each label, by the labels of the nearest texts."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from strictcall import cancellation
from strictcall.retrieval.keywords import Scores
from strictcall.retrieval.similarity import Index

_NEIGHBOURS = 50
# Each further neighbour with the same label counts for this much of the one before it.
_DECAY = 0.6
_TRIALS = 128
_SHARPNESS = np.arange(0, 16.5, 0.5)
# A handful of texts can agree by chance, so it takes evidence to be sharper than about this.
_USUAL_SHARPNESS = 3.0


class Voters:
    """How far to trust them is found by letting the others vote on each text in turn."""

    def __init__(
        self, labels: Sequence[Hashable], given: Sequence[Hashable], index: Callable[[], Index]
    ) -> None:
        """`given` is the label of each indexed text. One that is not in `labels` has no vote."""
        self._labels = labels
        numbers = {label: number for number, label in enumerate(labels)}
        self._given = np.array([numbers.get(label, -1) for label in given], int)
        counts = np.bincount(self._given[self._given >= 0], minlength=len(labels))
        self._are_known = counts > 0
        trials = np.flatnonzero((self._given >= 0) & (counts[self._given] > 1))
        trials = np.random.default_rng(0).permutation(trials)[:_TRIALS]
        can_differ = len(trials) and self._are_known.sum() > 1
        self._scale = self._fitted(trials, index()) if can_differ else 0.0

    @property
    def are_informed(self) -> bool:
        return self._scale > 0

    def shares(self, similarities: Scores) -> dict[Hashable, float]:
        """They sum to 1. A label without a text gets an even share: nothing speaks against it."""
        known = self._are_known
        shares = np.full(len(known), 1 / len(known))
        logs = _log_softmax(self._scale * self._evidence(similarities)[known])
        shares[known] = np.maximum(np.exp(logs), 1e-12) * known.mean()
        return dict(zip(self._labels, map(float, shares), strict=True))

    def _evidence(self, similarities: Scores) -> NDArray[np.float64]:
        voting = np.flatnonzero((self._given >= 0) & (similarities > -np.inf))
        nearest = voting[np.argsort(-similarities[voting], kind="stable")[:_NEIGHBOURS]]
        evidence, weights = np.zeros(len(self._labels)), np.ones(len(self._labels))
        for at in nearest:
            label = self._given[at]
            # An embedder finds even unrelated texts fairly alike.
            evidence[label] += weights[label] * (similarities[at] - similarities[nearest[-1]])
            weights[label] *= _DECAY
        return evidence

    def _fitted(self, trials: NDArray[np.intp], index: Index) -> float:
        rows = []
        for at in trials:
            cancellation.checkpoint()
            similarities = index.similarities_of(int(at))
            similarities[at] = -np.inf
            rows.append(self._evidence(similarities))
        evidence = np.array(rows)
        if not (unit := evidence.max(axis=1).mean()):
            return 0.0
        right = np.cumsum(self._are_known)[self._given[trials]] - 1

        def fit(sharpness: float) -> float:
            logs = _log_softmax(sharpness / unit * evidence[:, self._are_known])
            doubt = (sharpness / _USUAL_SHARPNESS) ** 2 / 2
            return float(logs[np.arange(len(trials)), right].sum() - doubt)

        return float(max(_SHARPNESS, key=fit) / unit)


def _log_softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    logs: NDArray[np.float64] = scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)
    return logs
