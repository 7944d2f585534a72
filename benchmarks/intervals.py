"""Scores as text, each with its 95% interval."""

import numpy as np

from strictcall.evaluation.statistics import interval
from strictcall.evaluation.tables import span

_RESAMPLES = 2000


def share(outcomes):
    return share_of(sum(outcomes), len(outcomes))


def share_of(hits, count):
    """With Wilson's interval."""
    return f"{hits} of {count} ({span(interval(hits, count))})" if count else "-"


def resampled(score, rows, sign=""):
    """`score(rows)` in points, with a bootstrap interval over the rows."""
    picks = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))
    scores = [100 * score([rows[index] for index in pick]) for pick in picks]
    low, high = np.percentile(scores, [2.5, 97.5])
    return f"{100 * score(rows):{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def lead(score, ours, theirs):
    """By how much we are ahead on the cases that both have answered, resampled in pairs."""

    def difference(pairs):
        left, right = zip(*pairs, strict=True)
        return score(left) - score(right)

    return resampled(difference, list(zip(ours, theirs, strict=False)), "+")
