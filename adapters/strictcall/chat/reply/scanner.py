"""Reads text and values in a dialect's notation while the text is still arriving."""

import functools
import json
import re
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from strictcall.chat.dialect import Notation
from strictcall.errors import GenerationError

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], None]

SPACE = re.compile(r"\s*")
_WORD = re.compile(r"[\w.+-]*")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_PUNCTUATION = {",": ", ", ":": ": "}
_VALUE_STARTS = (*"-0123456789[{", *_CONSTANTS, *_CONSTANTS.values())
_PLAIN = {quote: re.compile(rf"[^{quote}\\]*") for quote in "\"'"}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_PYTHON_ESCAPES = {"'": "'", "a": "\a", "v": "\v", "\n": ""}


class Scanner:
    def __init__(self, text: str = "") -> None:
        # Raw strings that are read whole, although they hold what would close them.
        self.literals: tuple[str, ...] = ()
        self._text = text
        self._at = 0

    @property
    def rest(self) -> str:
        return self._text[self._at :]

    def feed(self, text: str) -> None:
        self._text, self._at = self.rest + text, 0

    def skip(self, length: int) -> str:
        self._at += length
        return self._text[self._at - length : self._at]

    def next_char(self) -> Reading[str]:
        """Leaves it unread."""
        while self._at == len(self._text):
            yield
        return self._text[self._at]

    def peek(self, options: Iterable[str]) -> Reading[str | None]:
        """The longest of `options` that comes next, left unread."""
        best: str | None = None
        while True:
            text, at = self._text, self._at
            undecided = []
            for option in options:
                if text.startswith(option, at):
                    best = max(option, best or "", key=len)
                elif len(text) - at < len(option) and option.startswith(text[at:]):
                    undecided.append(option)
            if not (options := undecided):
                return best
            yield

    def accept(self, *options: str) -> Reading[str | None]:
        found = yield from self.peek(options)
        return None if found is None else self.skip(len(found))

    def expect(self, *options: str) -> Reading[str]:
        found = yield from self.accept(*options)
        if found is None:
            raise self.error()
        return found

    def run(self, pattern: re.Pattern[str], sink: Sink | None = None) -> Reading[str]:
        """Reads the characters of one class. `pattern` must match an empty run too."""
        parts: list[str] = []
        while True:
            found = pattern.match(self._text, self._at)
            (sink or parts.append)(self.skip(len(found[0]) if found else 0))
            if self._at < len(self._text):
                return "".join(parts)
            yield

    def until(self, stops: tuple[str, ...], sink: Sink) -> Reading[str]:
        """Gives `sink` the text before the first of `stops`, which is returned and left unread."""
        while True:
            start, found = first_stop(stops, self._text, self._at)
            sink(self.skip(start - self._at))
            if found is not None:
                return found
            yield

    def error(self) -> GenerationError:
        return GenerationError(f"The reply left its syntax at {self.rest!r:.80}.")


def first_stop(stops: tuple[str, ...], text: str, at: int) -> tuple[int, str | None]:
    """Where the first of `stops` is, and which. With none, where one could yet begin."""
    pattern, beginnings, longest = _finder(stops)
    if found := pattern.search(text, at):
        return found.start(), found[0]
    starts = range(max(at, len(text) - longest), len(text))
    return next((start for start in starts if text[start:] in beginnings), len(text)), None


@functools.lru_cache(256)
def _finder(stops: tuple[str, ...]) -> tuple[re.Pattern[str], frozenset[str], int]:
    pattern = "|".join(map(re.escape, sorted(stops, key=len))) or "(?!)"
    beginnings = frozenset(stop[:size] for stop in stops for size in range(1, len(stop)))
    return re.compile(pattern), beginnings, max(map(len, stops), default=0)


def escaped(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def read_value(scanner: Scanner, notation: Notation, sink: Sink) -> Reading[None]:
    """It keeps its own stack, so neither depth nor length slows a step."""
    opened: list[str] = []
    at_key = False
    while True:
        yield from scanner.run(SPACE)
        char = yield from scanner.next_char()
        if char in "]}" and opened:
            opened.pop()
            sink(scanner.skip(1))
        elif at_key and notation.raw:
            yield from _read_bare_key(scanner, notation, sink)
        elif char in _PUNCTUATION and opened:
            sink(_PUNCTUATION[scanner.skip(1)])
        elif notation.raw and (yield from scanner.accept(notation.quote)):
            yield from read_raw(scanner, notation.quote, sink)
        elif char in "[{":
            opened.append(char)
            sink(scanner.skip(1))
        elif char in _PLAIN:
            yield from read_quoted(scanner, sink)
        elif word := (yield from scanner.run(_WORD)):
            sink(_CONSTANTS.get(word, word))
        else:
            raise scanner.error()
        if not opened:
            return
        at_key = char in "{," and opened[-1] == "{"


def read_raw(scanner: Scanner, closer: str, sink: Sink) -> Reading[None]:
    sink('"')
    if whole := (yield from read_literal(scanner, closer)):
        sink(escaped(whole))
    yield from scanner.until((closer,), lambda text: sink(escaped(text)))
    scanner.skip(len(closer))
    sink('"')


def read_literal(scanner: Scanner, closer: str) -> Reading[str]:
    """Reads one of the scanner's literals, if it comes next and `closer` follows it."""
    found = yield from scanner.peek([text + closer for text in scanner.literals])
    return scanner.skip(len(found) - len(closer)) if found else ""


def read_quoted(scanner: Scanner, sink: Sink, followers: str = "") -> Reading[None]:
    """With `followers`, a quote ends the string only before one of those characters."""
    quote = scanner.skip(1)
    sink('"')
    while True:
        yield from scanner.run(_PLAIN[quote], lambda text: sink(escaped(text)))
        if scanner.skip(1) == "\\":
            sink((yield from _read_escape(scanner)))
        elif followers and (yield from scanner.next_char()) not in followers:
            sink(escaped(quote))
        else:
            sink('"')
            return


def _read_escape(scanner: Scanner) -> Reading[str]:
    letter = yield from scanner.next_char()
    scanner.skip(1)
    if letter in '"\\/bfnrt':
        return "\\" + letter
    size, digits = _HEX_DIGITS.get(letter, 0), ""
    while len(digits) < size and (yield from scanner.next_char()) in "0123456789abcdefABCDEF":
        digits += scanner.skip(1)
    if size and len(digits) == size and (code := int(digits, 16)) <= 0x10FFFF:
        return f"\\u{digits[-4:]:0>4}" if code <= 0xFFFF else chr(code)
    # As in Python, a backslash that starts no escape stands for itself.
    return escaped(_PYTHON_ESCAPES.get(letter, f"\\{letter}{digits}"))


def _read_bare_key(scanner: Scanner, notation: Notation, sink: Sink) -> Reading[None]:
    parts: list[str] = []
    while True:
        yield from scanner.until((notation.colon,), parts.append)
        colon = scanner.skip(len(notation.colon))
        # A key such as `dc:title` holds a colon itself.
        if (yield from scanner.peek((notation.quote, *_VALUE_STARTS))):
            sink(f'"{escaped("".join(parts))}": ')
            return
        parts.append(colon)
