"""Restates Python's regexes in the syntax of Rust's `regex` crate, which both engines read."""

import re
import string
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.rules import UserRegex
from strictcall.grammar.size import check_regex

ANY = "(?s:.)"
NOTHING = r"[^\s\S]"
# Python has no \p{...}, so each one passes through its parser as a private-use character.
_PROPERTY = re.compile(r"(?s)\\(?:[pP](?:\{[\w=&^ -]+\}|[A-Z])|.)|\[:[a-z]{4,6}:\]")
_FIRST_STAND_IN = 0x10F000
_ASCII_CLASSES = {"DIGIT": "0-9", "WORD": "0-9A-Za-z_", "SPACE": r"\x09-\x0d\x20"}
_UNICODE_CLASSES = {"DIGIT": r"\p{Nd}", "WORD": r"\p{L}\p{N}_", "SPACE": r"\s\x1c-\x1f"}
_UNSUPPORTED = {
    "ASSERT": "a lookaround",
    "ASSERT_NOT": "a lookaround",
    "FAILURE": "a lookaround",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT": r"\b, \B or an anchor that is not at an end of the pattern",
}


def literal(text: str) -> str:
    return "".join(_character(ord(char)) for char in text)


def character_class(ranges: list[tuple[int, int]], negated: bool, more: str = "") -> str:
    """Surrogates are left out, since no UTF-8 text holds one."""
    parts = [
        _character(low) if low == high else f"{_character(low)}-{_character(high)}"
        for first, last in ranges
        for low, high in ((first, min(last, 0xD7FF)), (max(first, 0xE000), min(last, 0x10FFFF)))
        if low <= high
    ]
    if not (parts or more):
        return ANY if negated else NOTHING
    return f"[{'^' if negated else ''}{''.join(parts)}{more}]"


def from_python(pattern: str) -> UserRegex:
    """The result is matched whole, so anchors at the ends are dropped."""
    try:
        regex = _Translation(pattern).write()
        check_regex(regex)
    except (re.error, OverflowError, ValueError) as error:
        raise GrammarError(f"The regex {pattern!r:.200} cannot be used: {error}.") from None
    except RecursionError:
        raise GrammarError(f"The regex {pattern!r:.200} is nested too deeply.") from None
    return UserRegex(regex)


class _Translation:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._properties: dict[int, str] = {}
        self._free = (code for code in range(_FIRST_STAND_IN, 0x10FFFE) if chr(code) not in pattern)

    def write(self) -> str:
        parsed = _parser.parse(_PROPERTY.sub(self._stand_in, self._pattern))
        return self._sequence(parsed, parsed.state.flags, True, True)

    def _stand_in(self, found: re.Match[str]) -> str:
        if found[0][0] == "[":
            raise ValueError(f"Python's syntax has no POSIX classes such as {found[0]}")
        if len(found[0]) == 2:
            return r"\Z" if found[0] == r"\z" else found[0]
        code = next(self._free, None)
        if code is None:
            raise ValueError("it names too many Unicode properties")
        self._properties[code] = found[0]
        return chr(code)

    def _sequence(self, nodes: Any, flags: int, first: bool, last: bool) -> str:
        """`first` and `last` say that no text can come before, or after, these nodes."""
        solid = [index for index, (kind, _) in enumerate(nodes) if kind.name != "AT"]
        low, high = (solid[0], solid[-1]) if solid else (len(nodes), -1)
        return "".join(
            self._node(kind.name, value, flags, first and index <= low, last and index >= high)
            for index, (kind, value) in enumerate(nodes)
        )

    def _node(self, kind: str, value: Any, flags: int, first: bool, last: bool) -> str:
        checkpoint()
        match kind:
            case "LITERAL" if not flags & re.IGNORECASE and value < 0xD800:
                return _character(value)
            case "LITERAL" | "NOT_LITERAL":
                return self._set([(_parser.LITERAL, value)], kind == "NOT_LITERAL", flags)
            case "IN":
                negated = value[0][0] is _parser.NEGATE
                return self._set(value[negated:], negated, flags)
            case "ANY":
                return ANY if flags & re.DOTALL else "."
            case "BRANCH":
                options = (self._sequence(option, flags, first, last) for option in value[1])
                return f"(?:{'|'.join(options)})"
            case "SUBPATTERN":
                _, added, removed, nodes = value
                return self._sequence(nodes, (flags | added) & ~removed, first, last)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, nodes = value
                body = self._sequence(nodes, flags, first and most == 1, last and most == 1)
                return f"(?:{body}){{{least},{'' if most is _parser.MAXREPEAT else most}}}"
            case "AT" if (first and "BEGINNING" in value.name) or (last and "END" in value.name):
                return ""
        raise ValueError(f"it has {_UNSUPPORTED.get(kind, kind)}, which no grammar engine can run")

    def _set(self, items: Any, negated: bool, flags: int) -> str:
        ranges, classes = [], ""
        for kind, value in items:
            if kind is _parser.RANGE:
                ranges.append(value)
            elif kind is _parser.CATEGORY:
                classes += _category(value.name, negated, flags)
            elif value in self._properties:
                classes += self._properties[value]
            else:
                ranges.append((value, value))
        if not flags & re.IGNORECASE:
            return character_class(ranges, negated, classes)
        if negated or classes or any(high > 127 for _, high in ranges):
            return f"(?i:{character_class(ranges, negated, classes)})"
        return character_class(ranges + _other_case(ranges), False)


def _other_case(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Unicode's folding would also let the model write "yes" with a long s."""
    letters = (ord(char) for char in string.ascii_letters)
    return [(c ^ 32, c ^ 32) for c in letters if any(low <= c <= high for low, high in ranges)]


def _category(name: str, in_negated_set: bool, flags: int) -> str:
    negated, base = "NOT" in name, name.rpartition("_")[2]
    # Nobody who asks for \d wants Devanagari digits. \D still excludes them, as in Python.
    narrow = flags & re.ASCII or (base == "DIGIT" and negated == in_negated_set)
    return f"[{'^' if negated else ''}{(_ASCII_CLASSES if narrow else _UNICODE_CLASSES)[base]}]"


def _character(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:X}}}"
