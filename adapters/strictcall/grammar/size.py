"""Measures regexes and Lark rules from their text, to refuse those that llguidance is slow on.

Its fuel does not limit the work within one step, and a step cannot be interrupted.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from strictcall.cancellation import checkpoint

MAX_SHORTEST = 100_000
# A step takes time in the square of their number.
MAX_OPTIONAL = 1_000
MAX_ATOMS = 250_000
# Each is hundreds of ranges. Folding the case of most of Unicode costs as much as many of them.
MAX_CLASSES = 2_000
_FOLDED = 25

_ESCAPE = r"\\(?:[pPxuU]\{[^{}]{0,64}\}|.)"
_MEMBER = rf"{_ESCAPE}|[^\\\]]"
# Rust allows a class within a class.
_CLASS = rf"\[\^?\]?(?:\[(?:{_ESCAPE}|[^\\\[\]])++\]|{_MEMBER})*+\]?"
_REGEX_PIECE = re.compile(
    rf"""(?sx) \(\?[a-zA-Z-]*+\) | [\^$] | \+\??
    | (?P<open>\() (?:\?(?:P?<\w++>|[a-zA-Z-]*+:|<?[=!]|>))?
    | (?P<mark>[)|])
    | (?P<repeat>[*?]|\{{(?=[\d,]++\}})\d{{0,18}}) (?:(?<![*?])[\d,]*+\}})? \??
    | (?P<atom>{_CLASS}|{_ESCAPE}|.)"""
)
_UNICODE_CLASS = re.compile(r"(?s)(\\[pPwW])|\\.")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_WIDE = re.compile(r"\\[DSWP]|.\[\^|Any|-(?:\\[xu]\{\w{5}|\\U|[\U00010000-\U0010ffff])")


class Size(NamedTuple):
    # Characters in its shortest text, up to one more than `MAX_SHORTEST`.
    shortest: int = 0
    # Characters and classes in its longest option, with references written out.
    atoms: int = 0
    # If it may be empty: how many optional parts in a row it stands for.
    optional: int = 0
    # The most optional parts in a row anywhere within it.
    row: int = 0


ATOM = Size(1, 1)
# A name, "(", ")", "[", "]", "|", or a repeat: "*", "?", or "{" or "~" with its lower bound.
Piece = str | Size


def measure(pieces: Iterable[Piece], named: Mapping[str, Size]) -> Size:
    # For each open group, its options; for each option, its items.
    groups: list[list[list[Size]]] = [[[]]]
    for piece in pieces:
        items = groups[-1][-1]
        if isinstance(piece, Size):
            items.append(piece)
        elif piece in ("(", "["):
            groups.append([[]])
        elif piece in (")", "]"):
            if len(groups) > 1:
                group = _choice(groups.pop())
                groups[-1][-1].append(group if piece == ")" else _repeat(group, 0))
        elif piece == "|":
            groups[-1].append([])
        elif piece[0] in "*?{~":
            if items:
                items[-1] = _repeat(items[-1], int(piece[1:].strip() or 0))
        elif not piece.isdigit():
            items.append(named.get(piece, Size()))
    return _choice(groups[0])


def measure_regex(regex: str) -> Size:
    def pieces() -> Iterator[Piece]:
        for found in _REGEX_PIECE.finditer(regex):
            checkpoint()
            if kind := found.lastgroup:
                yield ATOM if kind == "atom" else found[kind]

    return measure(pieces(), {})


def count_classes(regex: str, *, ignores_case: bool = False) -> int:
    count = sum(map(bool, _UNICODE_CLASS.findall(regex)))
    if ignores_case or _IGNORES_CASE.search(regex):
        atoms = (found["atom"] or "" for found in _REGEX_PIECE.finditer(regex))
        count += _FOLDED * sum(atom.startswith("[") and bool(_WIDE.search(atom)) for atom in atoms)
    return count


def excess(size: Size, classes: int = 0) -> str | None:
    """What there is too much of, if anything."""
    if size.row > MAX_OPTIONAL:
        return f"more than {MAX_OPTIONAL:,} optional parts in a row; write a count, as in x{{0,5}}"
    if classes > MAX_CLASSES:
        return r"too many large Unicode classes; write a count, as in \w{5}"
    return None


def check_regex(regex: str) -> None:
    """Raises `ValueError` for one that is too costly."""
    if problem := excess(measure_regex(regex), count_classes(regex)):
        raise ValueError(f"it has {problem}")


def _repeat(size: Size, least: int) -> Size:
    shortest = min(size.shortest * least, MAX_SHORTEST + 1)
    return size._replace(shortest=shortest, optional=0 if shortest else max(size.optional, 1))


def _sequence(items: list[Size]) -> Size:
    shortest = atoms = row = longest = 0
    for item in items:
        shortest += item.shortest
        atoms += item.atoms
        row = 0 if item.shortest else row + item.optional
        longest = max(longest, row, item.row)
    return Size(min(shortest, MAX_SHORTEST + 1), atoms, 0 if shortest else row, longest)


def _choice(options: list[list[Size]]) -> Size:
    if len(options) == 1:
        return _sequence(options[0])
    shortest, atoms, optional, row = zip(*map(_sequence, options), strict=True)
    return Size(min(shortest), max(atoms), 0 if min(shortest) else max(1, *optional), max(row))
