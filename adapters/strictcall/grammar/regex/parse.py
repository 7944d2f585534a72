"""Reads a regex into rules: JSON Schema's (ECMA-262), with Python's and Rust's common additions."""

import functools
import re
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import regex as unicode_regex

from strictcall.grammar.regex import chars
from strictcall.grammar.regex.chars import ALL, ANY_CHAR, ANY_TEXT, Ranges
from strictcall.grammar.rules import EMPTY, Chars, Concat, Either, Repeat, Rule

_MAX_NESTING = 40
_MAX_COUNT = 2**31 - 1
_CLASSES = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": chars.merge(
        [*chars.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), (0x2000, 0x200A)]
    ),
}
_ENGINE_CLASSES = {"d": r"\p{Nd}", "w": r"\w", "s": r"\p{White_Space}"}
_CONTROLS = {"n": 10, "r": 13, "t": 9, "f": 12, "v": 11, "0": 0, "b": 8}
_COUNT = re.compile(r"[*+?]|\{(?:(\d+)|(\d*),(\d*))\}")
_GROUP = re.compile(r"\?(?:(<?[=!])|P?<\w+>|([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])|(>)|(P=\w+\)))")
_CODE = re.compile(
    r"u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)|[xu]\{([0-9a-fA-F]{1,6})\}"
    r"|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})"
)
_PROPERTY = re.compile(r"[pP](?:\{[^}]+\}|[A-Z])|\[:\^?[a-z]+:\]")
_BACKREFERENCE = re.compile(r"[1-9]\d*|k<\w+>")

# A rule for each pair of: is it anchored at the start, and at the end?
_Anchored = dict[tuple[bool, bool], Rule]
_FREE = (False, False)


@dataclass(frozen=True, eq=False)
class Regex:
    # The texts that match. Where `exact` is false, more than those.
    rule: Rule
    exact: bool
    # The same regex, without the liberties that a strict ECMA-262 reader refuses.
    portable: str


@functools.lru_cache(512)
def parse_search(source: str) -> Regex:
    """The texts in which a JSON Schema pattern is found. Raises `ValueError` if it is malformed."""
    parser = _Parser(source, engine=False)
    options: list[Rule] = [
        Concat((EMPTY if starts else ANY_TEXT, rule, EMPTY if ends else ANY_TEXT))
        for (starts, ends), rule in parser.parse().items()
    ]
    return Regex(_either(options), parser.exact, parser.portable())


@functools.lru_cache(256)
def parse_whole(source: str) -> Regex:
    """The texts that a regex of the grammar engines matches whole."""
    parser = _Parser(source, engine=True)
    return Regex(_either(list(parser.parse().values())), parser.exact, source)


class _Parser:
    def __init__(self, source: str, engine: bool) -> None:
        self.exact = True
        self._source = source
        self._engine = engine
        self._at = 0
        self._flags: set[str] = set()
        self._edits: list[tuple[int, int, str]] = []

    def parse(self) -> _Anchored:
        parsed = self._options(0)
        if self._at < len(self._source):
            self._fail("a ) closes nothing")
        return parsed

    def portable(self) -> str:
        source = self._source
        for start, end, text in reversed(self._edits):
            source = source[:start] + text + source[end:]
        return source

    def _options(self, depth: int) -> _Anchored:
        if depth > _MAX_NESTING:
            self._fail(f"groups are nested more than {_MAX_NESTING} deep")
        options = list(self._sequence(depth).items())
        while self._take("|"):
            options += self._sequence(depth).items()
        return _gather(options)

    def _sequence(self, depth: int) -> _Anchored:
        done: _Anchored = {_FREE: EMPTY}
        run: list[Rule] = []
        while self._at < len(self._source) and self._source[self._at] not in "|)":
            part = self._repeated(self._atom(depth))
            if part.keys() == {_FREE}:
                run.append(part[_FREE])
            else:
                done, run = _join(_join(done, {_FREE: Concat(tuple(run))}), part), []
        return _join(done, {_FREE: Concat(tuple(run))})

    def _repeated(self, atom: _Anchored) -> _Anchored:
        if not (found := self._match(_COUNT)):
            return atom
        least, most = {"*": (0, None), "+": (1, None), "?": (0, 1)}.get(found[0], (0, None))
        if found[0][0] == "{":
            least, top = int(found[1] or found[2] or 0), found[1] or found[3]
            most = min(int(top), _MAX_COUNT) if top else None
            if least > (_MAX_COUNT if most is None else most):
                self._fail("a count's bounds are out of order")
            if found[2] == "":
                self._edits.append((found.start(), found.start() + 1, "{0"))
        if not self._take("?") and self._take("+"):
            self.exact = False
        if atom.keys() == {_FREE}:
            return {_FREE: Repeat(atom[_FREE], least, most)}
        whole = atom.keys() == {(True, True)} and least < 2 and most != 0
        if most == 1 or whole:
            return atom if least else _gather([*atom.items(), (_FREE, EMPTY)])
        self.exact = False
        return {_FREE: Repeat(_either(list(atom.values())), least, most)}

    def _atom(self, depth: int) -> _Anchored:
        start = self._at
        if self._match(_COUNT):
            self._fail("there is nothing to repeat")
        if self._take("("):
            return self._group(depth)
        if self._take("^") or self._take(r"\A"):
            return self._anchor(start, "^")
        if self._take("$") or self._take(r"\Z") or self._take(r"\z"):
            return self._anchor(start, "$")
        if self._take(r"\b") or self._take(r"\B"):
            return self._inexact(EMPTY)
        if self._take("."):
            breaks = chars.of("\n" if self._engine else "\n\r\u2028\u2029")
            return {_FREE: ANY_CHAR if "s" in self._flags else Chars(chars.minus(ALL, breaks))}
        if self._source[start] == "\\" and (found := _BACKREFERENCE.match(self._source, start + 1)):
            self._at = found.end()
            return self._inexact(ANY_TEXT)
        ranges = self._class() if self._take("[") else self._cased(self._char())
        ranges = chars.common(ranges, ALL)
        if self._source[start] in "[]{}\\":
            self._edits.append((start, self._at, _portable_class(ranges)))
        return {_FREE: Chars(ranges)}

    def _anchor(self, start: int, anchor: str) -> _Anchored:
        if self._at - start > 1:
            self._edits.append((start, self._at, anchor))
        if "m" in self._flags:
            return self._inexact(EMPTY)
        return {(anchor == "^", anchor == "$"): EMPTY}

    def _group(self, depth: int) -> _Anchored:
        outer, found = self._flags, self._match(_GROUP)
        if found and found[6]:
            return self._inexact(ANY_TEXT)
        if found and found[4]:
            self._flags = (outer | set(found[2])) - set(found[3] or "")
            if self._flags - set("imsu"):
                self._fail("only the flags i, m, s and u are known")
            if found[4] == ")":
                return {_FREE: EMPTY}
        inner = self._options(depth + 1)
        self._flags = outer
        if not self._take(")"):
            self._fail("a ( is not closed")
        if found and found[5]:
            self.exact = False
        return self._inexact(EMPTY) if found and found[1] else inner

    def _class(self) -> Ranges:
        negated, ranges = self._take("^"), list[tuple[int, int]]()
        # Python and Rust read a leading ] as a member. ECMA-262 has [] and [^] instead.
        if re.match(r"\][^\[]*\]", self._source[self._at :]):
            ranges += self._char()
        while not self._take("]"):
            if self._source.startswith("[:", self._at) and (found := self._match(_PROPERTY)):
                ranges += chars.common(self._unicode(f"[{found[0]}]"), ((0, 127),))
                continue
            if self._engine and self._source.startswith(("[", "&&", "--", "~~"), self._at):
                self._fail("classes are combined")
            first = self._char()
            if (
                chars.single(first)
                and not self._source.startswith("-]", self._at)
                and self._take("-")
            ):
                last = self._char()
                if not chars.single(last):
                    first += chars.of("-") + last
                elif last < first:
                    self._fail("a range is out of order")
                else:
                    first = ((first[0][0], last[0][0]),)
            ranges += first
        merged = self._cased(chars.merge(ranges))
        return chars.minus(ALL, merged) if negated else merged

    def _char(self) -> Ranges:
        escaped = self._take("\\")
        if self._at == len(self._source):
            self._fail("it ends too early")
        if escaped and (found := self._match(_CODE)):
            point = int(found[found.lastindex or 0], 16)
            if found[1]:
                point += 0x10000 + ((int(found[1], 16) - 0xD800) << 10) - 0xDC00
            return ((point, point),)
        char = self._source[self._at]
        if escaped and char in "pP" and (found := self._match(_PROPERTY)):
            return self._unicode("\\" + found[0])
        self._at += 1
        if not escaped:
            return ((ord(char), ord(char)),)
        if (name := char.lower()) in _CLASSES:
            ranges = self._unicode(_ENGINE_CLASSES[name]) if self._engine else _CLASSES[name]
            return ranges if char == name else chars.minus(ALL, ranges)
        if char == "c" and self._source[self._at : self._at + 1].isalpha():
            self._at += 1
            return chars.of(chr(ord(self._source[self._at - 1]) % 32))
        return chars.of(chr(_CONTROLS.get(char, ord(char))))

    def _cased(self, ranges: Ranges) -> Ranges:
        if "i" not in self._flags:
            return ranges
        points = (range(low, high + 1) for low, high in chars.common(ranges, ((0, 0x2FFF),)))
        others = (chr(point).swapcase() for span in points for point in span)
        return chars.merge(ranges + chars.of("".join(it for it in others if len(it) == 1)))

    def _unicode(self, source: str) -> Ranges:
        try:
            return _unicode_class(source)
        except unicode_regex.error:
            self._fail(f"{source} names no class")

    def _inexact(self, rule: Rule) -> _Anchored:
        self.exact = False
        return {_FREE: rule}

    def _take(self, text: str) -> bool:
        found = self._source.startswith(text, self._at)
        self._at += len(text) * found
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._source, self._at)
        self._at = found.end() if found else self._at
        return found

    def _fail(self, reason: str) -> NoReturn:
        raise ValueError(f"{reason} (at character {self._at})")


def lengths(rule: Rule) -> tuple[int, float]:
    """The fewest and the most characters in a text that a parsed rule matches."""
    match rule:
        case Concat():
            parts = list(map(lengths, rule.parts))
            return sum(least for least, _ in parts), sum(most for _, most in parts)
        case Either() if rule.options:
            parts = list(map(lengths, rule.options))
            return min(least for least, _ in parts), max(most for _, most in parts)
        case Repeat() if rule.most != 0:
            least, most = lengths(rule.rule)
            return least * rule.least, most and most * (rule.most or float("inf"))
    return (1, 1) if isinstance(rule, Chars) else (0, 0)


def _join(before: _Anchored, after: _Anchored) -> _Anchored:
    joined = []
    for (starts, ends), first in before.items():
        for (starts_too, ends_too), second in after.items():
            # An anchor in the middle holds only if nothing stands on its far side.
            if not ((starts_too and lengths(first)[0]) or (ends and lengths(second)[0])):
                parts = (EMPTY if starts_too else first, EMPTY if ends else second)
                joined.append(((starts or starts_too, ends or ends_too), _concat(parts)))
    return _gather(joined)


def _gather(options: list[tuple[tuple[bool, bool], Rule]]) -> _Anchored:
    kinds = dict.fromkeys(kind for kind, _ in options)
    return {kind: _either([rule for its, rule in options if its == kind]) for kind in kinds}


def _concat(parts: tuple[Rule, ...]) -> Rule:
    nested = (part.parts if isinstance(part, Concat) else (part,) for part in parts)
    flat = tuple(rule for group in nested for rule in group if rule is not EMPTY)
    return flat[0] if len(flat) == 1 else Concat(flat)


def _either(options: list[Rule]) -> Rule:
    return options[0] if len(options) == 1 else Either(tuple(options))


def _portable_class(ranges: Ranges) -> str:
    spelled = "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges)
    return f"[{spelled}]" if ranges else r"[^\s\S]"


@functools.lru_cache(64)
def _unicode_class(source: str) -> Ranges:
    runs = unicode_regex.finditer(f"{source}+", _every_character())
    return chars.common(tuple((run.start(), run.end() - 1) for run in runs), ALL)


@functools.cache
def _every_character() -> str:
    points = np.arange(0x110000, dtype="<u4").tobytes()
    return points.decode("utf-32-le", errors="surrogatepass")
