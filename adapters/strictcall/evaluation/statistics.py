"""What a number of cases can show: an interval for a share, and a threshold for a precision."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from strictcall._pickles import stored

_TWO_SIDED = NormalDist().inv_cdf(0.975)
_ONE_SIDED = NormalDist().inv_cdf(0.95)


@stored
@dataclass(frozen=True)
class Threshold:
    """Which results are sure enough. It is false where the cases cannot show any."""

    confidence: float | None
    """Keep the results whose confidence is at least this."""
    coverage: float
    """The share of all cases that it keeps."""
    precision: float | None
    """The share of those that are right."""
    statement: str
    """The same in words, or why there is no threshold."""

    def __bool__(self) -> bool:
        return self.confidence is not None

    def __str__(self) -> str:
        return self.statement


def interval(right: int, count: int, z: float = _TWO_SIDED) -> tuple[float, float]:
    """Wilson's, which also holds for few cases and for shares near 0 and 1."""
    middle = (right + z * z / 2) / (count + z * z)
    half = z * math.sqrt(right * (count - right) / count + z * z / 4) / (count + z * z)
    return 0.0 if right == 0 else middle - half, 1.0 if right == count else middle + half


def threshold_for(precision: float, scored: Sequence[tuple[float, bool]], count: int) -> Threshold:
    """`scored` has the confidence of each result, and whether it is right, of `count` cases."""
    # A few lucky cases show nothing: they must also rule out twice as many mistakes.
    floor = 1 - 2 * (1 - precision)
    found, kept, right = None, 0, 0
    for confidence, tied in itertools.groupby(sorted(scored, reverse=True), lambda it: it[0]):
        verdicts = [is_right for _, is_right in tied]
        kept, right = kept + len(verdicts), right + sum(verdicts)
        if right / kept >= precision and interval(right, kept, _ONE_SIDED)[0] >= floor:
            statement = (
                f"A confidence of at least {confidence:.6g} keeps {kept} of {count} cases "
                f"({kept / count:.0%}), of which {right / kept:.1%} are right."
            )
            found = Threshold(confidence, kept / count, right / kept, statement)
    if found is not None:
        return found
    needed = max(1, math.ceil(_ONE_SIDED**2 * floor / (1 - floor)))
    if not scored:
        reason = "no result has a confidence, which a Generator on a local model gives"
    elif len(scored) < needed:
        reason = f"that takes at least {needed} right results, and there are {right}"
    else:
        reason = "too few of the surest results are right"
    statement = f"These cases cannot show a precision of {precision * 100:g}%: {reason}."
    return Threshold(None, 0.0, None, statement)
