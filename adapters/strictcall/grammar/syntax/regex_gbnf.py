"""Restates regexes and choices in GBNF, the one syntax that llama.cpp's server takes."""

import functools
import re
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from strictcall.stopping import checkpoint

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
}


def choice_as_gbnf(texts: Iterable[str]) -> str:
    options = ("".join(_character(ord(char)) for char in text) for text in texts)
    return "root ::= " + " | ".join(f'"{option}"' for option in options)


def regex_as_gbnf(pattern: str) -> str | None:
    """For a pattern that `from_python` has accepted. None if it goes beyond Python's syntax."""
    try:
        parsed = _parser.parse(pattern)
    except re.error:
        return None
    return f"root ::= {_sequence(parsed, parsed.state.flags)}"


def _sequence(nodes: Any, flags: int) -> str:
    return " ".join(_node(kind, value, flags) for kind, value in nodes) or '""'


def _node(kind: Any, value: Any, flags: int) -> str:
    checkpoint()
    match kind.name:
        case "LITERAL" if not flags & re.IGNORECASE:
            return f'"{_character(value)}"'
        case "LITERAL" | "NOT_LITERAL":
            return _class(f"[{'' if kind.name == 'LITERAL' else '^'}\\U{value:08X}]", flags)
        case "IN":
            negated = value[0][0] is _parser.NEGATE
            members = "".join(_member(kind, item, negated) for kind, item in value[negated:])
            return _class(f"[{'^' if negated else ''}{members}]", flags)
        case "ANY":
            return "." if flags & re.DOTALL else r"[^\n]"
        case "BRANCH":
            return f"({' | '.join(_sequence(option, flags) for option in value[1])})"
        case "SUBPATTERN":
            return _sequence(value[3], (flags | value[1]) & ~value[2])
        case "MAX_REPEAT" | "MIN_REPEAT":
            most = "" if value[1] is _parser.MAXREPEAT else value[1]
            return f"({_sequence(value[2], flags)}){{{value[0]},{most}}}"
    return '""'  # An anchor at an end.


def _member(kind: Any, value: Any, negated: bool) -> str:
    if kind is _parser.CATEGORY:
        return "0-9" if value.name == "CATEGORY_DIGIT" and not negated else _CATEGORIES[value.name]
    return "-".join(f"\\U{code:08X}" for code in (value if kind is _parser.RANGE else [value]))


@functools.lru_cache(256)
def _class(source: str, flags: int) -> str:
    """GBNF has no named classes and no flags, so the members are listed."""
    if flags & re.IGNORECASE and not re.search(r"\^|\\[dDwWsS]|\\U(?!000000[0-7])", source):
        flags |= re.ASCII
    runs = re.finditer(f"{source}+", _every_character(), flags & (re.IGNORECASE | re.ASCII))
    return "[" + "".join(f"{_character(r.start())}-{_character(r.end() - 1)}" for r in runs) + "]"


@functools.cache
def _every_character() -> str:
    return "".join(map(chr, range(0x110000)))


def _character(code: int) -> str:
    if code < 128 and (chr(code).isalnum() or chr(code) == " "):
        return chr(code)
    return f"\\x{code:02X}" if code < 256 else f"\\U{code:08X}"
