"""How sure the model was of each value."""

import itertools
import math
from collections.abc import Mapping, Sequence

from strictcall import pointer
from strictcall.decode.reader import ReplyBuffer
from strictcall.engine.job import Token
from strictcall.pointer import Path


def confidences(
    buffer: ReplyBuffer, own_tokens: Mapping[Path, Sequence[Token]], bent: set[str]
) -> dict[str, float]:
    """The probability of the sampled tokens of each value of the answer. A bent one has 0."""
    answer = buffer.document
    running = [0.0, *itertools.accumulate(map(_logprob, buffer.tokens))]
    found = {}
    for written in answer.reader.values if answer else ():
        logprob = running[written.place.last + 1] - running[written.start]
        if own := own_tokens.get(written.path):
            logprob = sum(map(_logprob, own))
        path = pointer.from_path(written.path)
        found[path] = 0.0 if path in bent else min(1.0, math.exp(logprob))
    return found


def _logprob(token: Token) -> float:
    if token.probability is None:
        return 0.0
    # Where the model wanted other syntax, what counts is its choice among what was left.
    share = (
        token.probability / token.masked.allowed
        if token.masked and token.masked.allowed
        else token.probability
    )
    return math.log(max(share, 1e-30))
