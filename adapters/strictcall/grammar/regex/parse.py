"""Reads a regex into rules: JSON Schema's (ECMA-262), with Python's and Rust's common additions."""

import functools
import re
from dataclasses import dataclass
from typing import NoReturn

import regex as unicode_regex

from strictcall.cancellation import checkpoint
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.anchors import FREE, Anchored, gather, join
from strictcall.grammar.regex.chars import ALL, ANY_CHAR, ANY_TEXT, Ranges
from strictcall.grammar.rules import EMPTY, Chars, Concat, Repeat, Rule, one_of
from strictcall.grammar.size import check_regex

_MAX_NESTING = 40
_MAX_COUNT = 2**31 - 1
# Of code points, in all classes together. Each is written out, and \p{L} has about 700.
_MAX_RANGES = 100_000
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
_LEADING_BRACKET = re.compile(r"\][^\[]*\]")
_BACKREFERENCE = re.compile(r"[1-9]\d*|k<\w+>")


@dataclass(frozen=True, eq=False)
class ParsedRegex:
    # The texts that match. Where `exact` is false, more than those.
    rule: Rule
    exact: bool
    # The same regex, without the liberties that a strict ECMA-262 reader refuses.
    portable: str


@functools.lru_cache(512)
def parse_search(source: str) -> ParsedRegex:
    """The texts in which a JSON Schema pattern is found. Raises `ValueError` if it is malformed."""
    check_regex(source)
    parser = _Parser(source, engine=False)
    options: list[Rule] = [
        Concat((EMPTY if starts else ANY_TEXT, rule, EMPTY if ends else ANY_TEXT))
        for (starts, ends), rule in parser.parse().items()
    ]
    return ParsedRegex(one_of(options), parser.exact, parser.portable())


@functools.lru_cache(256)
def parse_whole(source: str) -> ParsedRegex:
    """The texts that a regex of the grammar engines matches whole."""
    parser = _Parser(source, engine=True)
    return ParsedRegex(one_of(list(parser.parse().values())), parser.exact, source)


class _Parser:
    def __init__(self, source: str, engine: bool) -> None:
        self.exact = True
        self._source = source
        self._engine = engine
        self._at = 0
        self._ranges = 0
        self._flags: set[str] = set()
        self._edits: list[tuple[int, int, str]] = []

    def parse(self) -> Anchored:
        parsed = self._options(0)
        if self._at < len(self._source):
            self._fail("a ) closes nothing")
        return parsed

    def portable(self) -> str:
        parts, done = [], 0
        for start, end, text in self._edits:
            parts += [self._source[done:start], text]
            done = end
        return "".join([*parts, self._source[done:]])

    def _options(self, depth: int) -> Anchored:
        if depth > _MAX_NESTING:
            self._fail(f"groups are nested more than {_MAX_NESTING} deep")
        options = list(self._sequence(depth).items())
        while self._take("|"):
            options += self._sequence(depth).items()
        return gather(options)

    def _sequence(self, depth: int) -> Anchored:
        done: Anchored = {FREE: EMPTY}
        run: list[Rule] = []
        while self._at < len(self._source) and self._source[self._at] not in "|)":
            part = self._repeated(self._atom(depth))
            if part.keys() == {FREE}:
                run.append(part[FREE])
            else:
                done, run = join(join(done, {FREE: Concat(tuple(run))}), part), []
        return join(done, {FREE: Concat(tuple(run))})

    def _repeated(self, atom: Anchored) -> Anchored:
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
        if atom.keys() == {FREE}:
            return {FREE: Repeat(atom[FREE], least, most)}
        whole = atom.keys() == {(True, True)} and least < 2 and most != 0
        if most == 1 or whole:
            return atom if least else gather([*atom.items(), (FREE, EMPTY)])
        self.exact = False
        return {FREE: Repeat(one_of(list(atom.values())), least, most)}

    def _atom(self, depth: int) -> Anchored:
        checkpoint()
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
            return {FREE: ANY_CHAR if "s" in self._flags else Chars(chars.minus(ALL, breaks))}
        if self._source[start] == "\\" and (found := _BACKREFERENCE.match(self._source, start + 1)):
            self._at = found.end()
            return self._inexact(ANY_TEXT)
        ranges = self._class() if self._take("[") else self._cased(self._char())
        ranges = chars.common(ranges, ALL)
        self._ranges += len(ranges)
        if self._ranges > _MAX_RANGES and not self._engine:
            self._fail("it has too many large classes; write a count, as in \\p{L}{5}")
        if self._source[start] in "[]{}\\":
            self._edits.append((start, self._at, chars.spell_portably(ranges)))
        return {FREE: Chars(ranges)}

    def _anchor(self, start: int, anchor: str) -> Anchored:
        if self._at - start > 1:
            self._edits.append((start, self._at, anchor))
        if "m" in self._flags:
            return self._inexact(EMPTY)
        return {(anchor == "^", anchor == "$"): EMPTY}

    def _group(self, depth: int) -> Anchored:
        outer, found = self._flags, self._match(_GROUP)
        if found and found[6]:
            return self._inexact(ANY_TEXT)
        if found and found[4]:
            self._flags = (outer | set(found[2])) - set(found[3] or "")
            if self._flags - set("imsu"):
                self._fail("only the flags i, m, s and u are known")
            if found[4] == ")":
                return {FREE: EMPTY}
        inner = self._options(depth + 1)
        self._flags = outer
        if not self._take(")"):
            self._fail("a ( is not closed")
        if found and found[5]:
            self.exact = False
        return self._inexact(EMPTY) if found and found[1] else inner

    def _class(self, nested: bool = False) -> Ranges:
        negated, ranges = self._take("^"), list[tuple[int, int]]()
        # Python and Rust read a leading ] as a member. ECMA-262 has [] and [^] instead.
        if _LEADING_BRACKET.match(self._source, self._at):
            ranges += self._char()
        while not self._take("]"):
            if self._source.startswith("[:", self._at) and (found := self._match(_PROPERTY)):
                ranges += chars.common(self._unicode(f"[{found[0]}]"), ((0, 127),))
                continue
            if self._engine and not nested and self._take("["):
                ranges += self._class(nested=True)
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
        return chars.with_other_case(ranges) if "i" in self._flags else ranges

    def _unicode(self, source: str) -> Ranges:
        try:
            return chars.unicode_class(source)
        except unicode_regex.error:
            self._fail(f"{source} names no class")

    def _inexact(self, rule: Rule) -> Anchored:
        self.exact = False
        return {FREE: rule}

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
