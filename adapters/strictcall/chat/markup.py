"""Cuts and compares the fixed texts of a syntax without splitting a marker or a word."""

import itertools
import re
from collections.abc import Iterable

MARKER = re.compile(r"<[^<>\s]{1,60}>|\[/?[A-Z][A-Z_ ]{2,40}\]")
SLOT = re.compile(r"\{(name|id|index)\}")
# The characters that the model may write in a slot that is not the tool's name.
SLOT_CHARACTERS = {"id": "[A-Za-z0-9_-]", "index": "[0-9]"}

_ATOM = re.compile(rf"{MARKER.pattern}|\{{(?:name|id|index|key)\}}|[^\W\d]+|\d+|.", re.DOTALL)


def fill(text: str, **slots: str) -> str:
    return SLOT.sub(lambda found: slots.get(found[1], found[0]), text)


def atoms(text: str) -> list[str]:
    return _ATOM.findall(text)


def common_prefix(left: str, right: str) -> str:
    return "".join(_shared(atoms(left), atoms(right)))


def common_suffix(left: str, right: str) -> str:
    return "".join(reversed(_shared(reversed(atoms(left)), reversed(atoms(right)))))


def trigger(opening: str) -> str:
    """The start of `opening` that tells it from prose: up to the end of its first marker."""
    found = MARKER.search(opening)
    return opening[: found.end()] if found else opening


def _shared(left: Iterable[str], right: Iterable[str]) -> list[str]:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    return [atom for atom, _ in pairs]
