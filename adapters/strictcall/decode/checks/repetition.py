"""Stops a call or typed result in which the model repeats itself without end."""

import re
from collections.abc import Sequence

import numpy as np

from strictcall.decode.checks import Check, State
from strictcall.decode.plan import Plan
from strictcall.decode.reader import ReplyBuffer
from strictcall.errors import RepetitionError

MAX_CALLS = 1024
# A loop is at least so many repeats, and so many tokens.
_LEAST_REPEATS = 100
_LEAST_TOKENS = 768
# So many tokens of repeats are a loop too, where fewer repeats than the least fill them.
_MOST_TOKENS = 2400
# Where the token limit ends the reply, so many repeats are named as the cause.
_REPEATS_AT_LIMIT = 20
_LONGEST_PERIOD = 200
_EVERY = 64
# A larger number in the conversation is no count of repeats.
_COUNT = re.compile(r"(?<![\w.,-])\d{2,3}(?![\w,]|\.\d)")

_ADVICE = "If that repetition is a loop, bound it in the schema, or set repeat_penalty."


class RepetitionCheck(Check):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def examine(self, state: State) -> None:
        if state.end is None and not state.buffer.parser.stopped:
            _check(self._plan, state.buffer)


def _check(plan: Plan, buffer: ReplyBuffer) -> None:
    if len(buffer.documents) > MAX_CALLS:
        raise RepetitionError(f"The model made more than {MAX_CALLS:,} calls in one reply.")
    count = len(buffer.tokens)
    # Only a value that is cut off is an error. Text comes back as far as it went.
    if count < _LEAST_TOKENS or count % _EVERY or not any(it.schema for it in buffer.documents):
        return
    if all(token.forced for token in buffer.tokens[-_LEAST_TOKENS:]):
        return
    unit, repeats = _repeated_end([token.id for token in buffer.tokens])
    tokens = repeats * len(unit)
    if tokens < _LEAST_TOKENS or (repeats < _LEAST_REPEATS and tokens < _MOST_TOKENS):
        return
    if repeats > _asked_for(plan, unit):
        raise RepetitionError(f"{_described(plan, unit, repeats)}, and was stopped. {_ADVICE}")


def cause_of_cutoff(plan: Plan, buffer: ReplyBuffer) -> str | None:
    """Says so if a reply that the token limit ended was a loop, which no higher limit ends."""
    unit, repeats = _repeated_end([token.id for token in buffer.tokens])
    if repeats < _REPEATS_AT_LIMIT or repeats <= _asked_for(plan, unit):
        return None
    return f"{_described(plan, unit, repeats)}. {_ADVICE}"


def _described(plan: Plan, unit: Sequence[int], repeats: int) -> str:
    text = plan.vocabulary.spell(unit).decode(errors="replace")
    return f"The model repeated {text!r:.200} {repeats} times in a row"


def _repeated_end(tokens: list[int]) -> tuple[list[int], int]:
    """The unit whose repeats cover most of the end, and how often it stands there."""
    backwards = np.array(tokens[::-1])
    covered, best = 0, 1
    for period in range(1, min(_LONGEST_PERIOD, len(tokens) // 2) + 1):
        differs = np.flatnonzero(backwards[period:] != backwards[:-period])
        run = int(differs[0]) if len(differs) else len(tokens) - period
        if run > covered:
            covered, best = run, period
    return tokens[-best:], covered // best + 1


def _asked_for(plan: Plan, unit: Sequence[int]) -> int:
    """How many repeats the request gives reason for: by a count, or by having as many itself."""
    text = plan.conventions.text
    spelled = plan.vocabulary.spell([*unit, *unit]).decode(errors="replace")
    words = set(re.findall(r"\w{2,}|\d", spelled))
    occurrences = max((text.count(word) for word in words if len(word) > 1), default=0)
    schemas = " ".join(str(schema.json_schema) for schema in plan.schemas)
    bounds = re.findall(r"'(?:min|max)(?:Items|Length)': (\d+)", schemas)
    return max([occurrences, *map(int, _COUNT.findall(text)), *map(int, bounds)])
