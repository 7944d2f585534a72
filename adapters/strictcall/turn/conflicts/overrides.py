"""Tells the overrides that cannot have changed the meaning. Every other one is probed."""

import re
from typing import Literal

from strictcall.engine.job import MaskedToken

# Below this, the model had no first choice to speak of.
LEAST_PROBABILITY = 0.08

_ENDS_IN_WORD = re.compile(rb"[\w\x80-\xff.+-]\Z")
_CLOSERS = (b"]", b"}", b")")


def is_override(masked: MaskedToken | None) -> bool:
    return masked is not None and not masked.runner_up and masked.probability >= LEAST_PROBABILITY


def compare(
    before: bytes, wanted: bytes, written: bytes, *, in_string: bool
) -> Literal["layout", "meaning", "undecided"]:
    """How the `wanted` token differs from what was `written` in its place, and since."""
    if in_string and wanted[:1] != written[:1]:
        return "meaning"
    own, forced = _essence(wanted), _essence(written)
    if not forced.startswith(own):
        return "undecided" if own.startswith(forced) else "meaning"
    # Such a token only begins a word or a number, and the rest of that is unknown.
    if _ENDS_IN_WORD.search(wanted) or (wanted.endswith(b" ") and b"\n" not in wanted):
        return "meaning"
    if not wanted[-1:].isspace():
        # `<` may begin another tag than the `</` that was written.
        return "meaning" if written.startswith(wanted) else "layout"
    # A line break says whether the model had more to write: it comes before a closing bracket
    # after a value, and before a value after anything else.
    following = forced[len(own) :][:1]
    if not following:
        return "undecided"
    if (before + wanted).rstrip().endswith((b"[", b"{", b"(", b",", b":")):
        return "meaning" if following in _CLOSERS else "layout"
    return "layout" if following in (*_CLOSERS, b"<") else "meaning"


def _essence(text: bytes) -> bytes:
    return b"".join(text.split()).replace(b"'", b'"')
