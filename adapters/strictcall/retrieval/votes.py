"""The probability of each label, by the labels of the nearest texts."""

import itertools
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
# A label's own name counts as one more neighbour, unless the texts show that it misleads.
_NAME_WEIGHTS = (1.0, 0.0)


class Voters:
    """How far to trust them is found by letting the others vote on each text in turn."""

    def __init__(
        self,
        labels: Sequence[Hashable],
        given: Sequence[Hashable],
        index: Callable[[], Index],
        to_names: Callable[[int], Scores] | None = None,
    ) -> None:
        """`given` is the label of each indexed text. One that is not in `labels` has no vote.

        `to_names` gives the similarity of the indexed text at a position to each label's name.
        """
        self._labels = labels
        numbers = {label: number for number, label in enumerate(labels)}
        self._given = np.array([numbers.get(label, -1) for label in given], int)
        counts = np.bincount(self._given[self._given >= 0], minlength=len(labels))
        self._are_known = counts > 0
        trials = np.flatnonzero((self._given >= 0) & (counts[self._given] > 1))
        trials = np.random.default_rng(0).permutation(trials)[:_TRIALS]
        can_differ = len(trials) and self._are_known.sum() > 1
        fitted = self._fitted(trials, index(), to_names) if can_differ else (0.0, 0.0)
        self._scale, self._name_weight = fitted

    @property
    def are_informed(self) -> bool:
        return self._scale > 0

    def shares(self, similarities: Scores, to_names: Scores | None = None) -> dict[Hashable, float]:
        """They sum to 1. A label without a text gets an even share: nothing speaks against it."""
        known = self._are_known
        shares = np.full(len(known), 1 / len(known))
        evidence = self._evidence(similarities)
        if to_names is not None:
            evidence += self._name_weight * to_names
        logs = _log_softmax(self._scale * evidence[known])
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

    def _fitted(
        self, trials: NDArray[np.intp], index: Index, to_names: Callable[[int], Scores] | None
    ) -> tuple[float, float]:
        """The scale of the evidence, and the weight of the names in it."""
        evidence, named = np.zeros((2, len(trials), len(self._labels)))
        for row, at in enumerate(map(int, trials)):
            cancellation.checkpoint()
            similarities = index.similarities_of(at)
            similarities[at] = -np.inf
            evidence[row] = self._evidence(similarities)
            named[row] = to_names(at) if to_names else 0
        if not (unit := evidence.max(axis=1).mean()):
            return 0.0, 0.0
        right = np.cumsum(self._are_known)[self._given[trials]] - 1

        def fit(sharpness: float, weight: float) -> float:
            joined = (evidence + weight * named)[:, self._are_known]
            logs = _log_softmax(sharpness / unit * joined)
            doubt = (sharpness / _USUAL_SHARPNESS) ** 2 / 2
            return float(logs[np.arange(len(trials)), right].sum() - doubt)

        tried = itertools.product(map(float, _SHARPNESS), _NAME_WEIGHTS)
        sharpness, weight = max(tried, key=lambda it: fit(*it))
        return sharpness / float(unit), weight


def _log_softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    logs: NDArray[np.float64] = scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)
    return logs
