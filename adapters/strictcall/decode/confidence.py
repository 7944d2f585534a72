"""How sure the model was of each value, and of each call's tool."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from strictcall import pointer
from strictcall.decode.reader import ReplyBuffer
from strictcall.engine.job import Token
from strictcall.messages import TOOL, Conflict, Logprob
from strictcall.outputs.text import ChoiceOutput
from strictcall.pointer import Path

# Further digits depend on how the passes were batched.
_DIGITS = 3


def confidences(
    buffer: ReplyBuffer, own_tokens: Mapping[Path, Sequence[Token]], bent: set[str]
) -> dict[str, float]:
    """The probability of the sampled tokens of each value of the answer. A bent one has 0."""
    answer = buffer.document
    running = [0.0, *itertools.accumulate(map(_logprob, buffer.tokens))]
    found = {}
    if answer and isinstance(answer.output, ChoiceOutput):
        logprob = running[-1] - running[answer.first_token]
        found[""] = 0.0 if bent else min(1.0, math.exp(logprob))
    for written in answer.reader.values if answer else ():
        logprob = running[written.place.last + 1] - running[written.start]
        if own := own_tokens.get(written.path):
            logprob = sum(map(_logprob, own))
        path = pointer.from_path(written.path)
        found[path] = 0.0 if path in bent else min(1.0, math.exp(logprob))
    return found


def call_confidences(
    buffer: ReplyBuffer, conflicts: Sequence[Conflict]
) -> tuple[dict[str, Any], ...]:
    """For each whole call, the probability of its tool and of each argument. A bent one has 0."""
    calls = [it for it in buffer.documents if it.tool and it.ended_at is not None]
    if not calls:
        return ()
    running = [0.0, *itertools.accumulate(map(_logprob, buffer.tokens))]
    positions = [at for at, event in buffer.entries if not isinstance(event, Logprob)]

    def probability(start: int, end: int) -> float:
        return round(min(1.0, math.exp(running[end] - running[start])), _DIGITS)

    found = []
    for call in calls:
        own = [it for it in conflicts if it.call == call.call]
        # The choice of a tool begins with the choice to call, after whatever came before.
        earlier = bisect.bisect_left(positions, call.named_until - 1)
        tool = probability(positions[earlier - 1] + 1 if earlier else 0, call.named_until)
        arguments = {
            pointer.from_path(it.path): probability(it.start, it.place.last + 1)
            for it in call.reader.values
            if len(it.path) == 1
        }
        bent = {"/".join(it.path.split("/")[:2]) for it in own}
        arguments |= dict.fromkeys(bent & arguments.keys(), 0.0)
        is_bent = any(it.keyword == TOOL for it in own)
        found.append({"tool": 0.0 if is_bent else tool, "arguments": arguments})
    return tuple(found)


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
