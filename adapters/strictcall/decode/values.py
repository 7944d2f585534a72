"""Reads JSON text as it streams into values, each with its path and its tokens."""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.pointer import Path
from strictcall.schema import Cursor

_PREVIEW = 24


class TokenRange(NamedTuple):
    """Where a value stands in the output, in token positions."""

    # The comma or bracket before it.
    member: int
    # Its first character, not counting an opening quote.
    first: int
    last: int
    in_array: bool


class ParsedValue(NamedTuple):
    """A value in the output. `value` is whole, except for an open string or number."""

    path: Path
    value: Any
    place: TokenRange
    # The first token that can have had a part in it.
    start: int


class ValidationFailure(NamedTuple):
    reason: str
    place: TokenRange
    # None if it is not one value that failed, but a key or text that is no JSON.
    written: ParsedValue | None = None
    # What the check itself said, where `reason` also says what it was checking.
    message: str = ""


@dataclass
class _Value:
    path: Path
    cursor: Cursor | None
    member: int
    lead: int
    offset: int
    # The members so far, if it is an object or array.
    content: Any = None
    key: str | None = None
    # Where its next member begins, until that member's value does.
    gap: int | None = None


class ValueReader:
    """Reads one JSON text. Offsets count its characters."""

    def __init__(self, cursor: Cursor | None) -> None:
        # Each whole value, in the order of their ends.
        self.values: list[ParsedValue] = []
        self._root = cursor
        self._text: list[str] = []
        # For each character, the first and last token that it can have come from.
        self._origins: list[tuple[int, int]] = []
        self._open: list[_Value] = []
        self._scalar: _Value | None = None
        self._escaped = False
        self._lead = 0

    @property
    def open_path(self) -> Path:
        """That of the innermost value that has begun and not ended."""
        innermost = self._scalar or (self._open[-1] if self._open else None)
        return innermost.path if innermost else ()

    @property
    def in_string(self) -> bool:
        return self._scalar is not None and self._text[self._scalar.offset] == '"'

    @property
    def open_scalar(self) -> ParsedValue | None:
        """The string, number or constant being written. Its `value` is its first characters."""
        if self._scalar is None or self._awaits_key():
            return None
        offset = self._scalar.offset
        return self._written(self._scalar, "".join(self._text[offset : offset + _PREVIEW]))

    @property
    def open_gap(self) -> int | None:
        """The token at which a member began whose value has not."""
        if not self._open:
            return None if self._scalar or self.values or not self._text else self._origins[0][0]
        gap = self._open[-1].gap
        return None if gap is None else self._origins[gap][0]

    @property
    def held_from(self) -> int | None:
        """The first token that a failed check may take back. The whole value is never held."""
        values = [*self._open, *filter(None, [self._scalar])]
        offsets = [it.member for it in values[1:] if it.cursor and it.cursor.needs_check]
        offsets += [it.gap for it in values if it.cursor and it.gap is not None]
        return self._origins[min(offsets)][0] if offsets else None

    def feed(
        self, text: str, origin: tuple[int, int], *, verify: bool = True
    ) -> ValidationFailure | None:
        for char in text:
            self._text.append(char)
            self._origins.append(origin)
            if failure := self._read(char, len(self._text) - 1, verify):
                return failure
        return None

    def close(self) -> None:
        """Ends a number or a constant that is the whole text."""
        if self._scalar and not self._open and self._text[self._scalar.offset] != '"':
            self._end_scalar(self._scalar, len(self._text), verify=False)

    def _read(self, char: str, offset: int, verify: bool) -> ValidationFailure | None:
        if scalar := self._scalar:
            if self._text[scalar.offset] == '"':
                closes = char == '"' and not self._escaped
                self._escaped = char == "\\" and not self._escaped
                return self._end_scalar(scalar, offset + 1, verify) if closes else None
            if char not in ",]} \n\r\t":
                return None
            if failure := self._end_scalar(scalar, offset, verify):
                return failure
        if char in "]}":
            value = self._open.pop()
            return self._end(value, value.content, verify)
        if char == ",":
            self._open[-1].gap = offset
        elif char not in ": \n\r\t":
            value = self._begin(offset)
            if char in "[{":
                value.content, value.gap = [] if char == "[" else {}, offset
                self._open.append(value)
            else:
                self._scalar = value
        if char in ":,[":
            self._lead = offset + 1
        return None

    def _begin(self, offset: int) -> _Value:
        if not self._open:
            return _Value((), self._root, offset, 0, offset)
        parent = self._open[-1]
        member = offset if parent.gap is None else parent.gap
        if self._awaits_key():
            return _Value(parent.path, None, member, offset, offset)
        step = len(parent.content) if parent.key is None else parent.key
        parent.gap = None
        cursor = parent.cursor.child(step, parent.content) if parent.cursor else None
        return _Value((*parent.path, step), cursor, member, self._lead, offset)

    def _awaits_key(self) -> bool:
        parent = self._open[-1] if self._open else None
        return parent is not None and isinstance(parent.content, dict) and parent.key is None

    def _end_scalar(self, scalar: _Value, end: int, verify: bool) -> ValidationFailure | None:
        self._scalar = None
        content = "".join(self._text[scalar.offset : end])
        # A number past the limit of digits stays text here, and fails when the whole is loaded.
        with contextlib.suppress(ValueError):
            content = exact_json.loads(content, strict=False)
        if not self._awaits_key():
            return self._end(scalar, content, verify)
        parent = self._open[-1]
        parent.key = content
        if verify and parent.cursor and parent.cursor.keys_need_check:
            return self._failure(parent.cursor.key_problem(content, parent.content), scalar)
        return None

    def _end(self, value: _Value, content: Any, verify: bool) -> ValidationFailure | None:
        self.values.append(written := self._written(value, content))
        if not self._open:
            return None
        cursor = value.cursor if verify and value.cursor and value.cursor.needs_check else None
        failure = self._failure(cursor.problem(content), value) if cursor else None
        parent = self._open[-1]
        if parent.key is None:
            parent.content.append(content)
        else:
            parent.content[parent.key], parent.key = content, None
        return failure and failure._replace(written=written)

    def _failure(self, problem: str | None, value: _Value) -> ValidationFailure | None:
        if problem is None:
            return None
        message = f"{problem} (at /{'/'.join(map(str, value.path))})"
        return ValidationFailure(message, self._place(value), message=message)

    def _place(self, value: _Value) -> TokenRange:
        first = min(value.offset + (self._text[value.offset] == '"'), len(self._text) - 1)
        in_array = bool(self._open) and isinstance(self._open[-1].content, list)
        origins = self._origins
        return TokenRange(origins[value.member][0], origins[first][0], origins[-1][1], in_array)

    def _written(self, value: _Value, content: Any) -> ParsedValue:
        first, last = self._origins[value.lead]
        shared = value.lead > 0 and self._origins[value.lead - 1] == (first, last)
        start = last if shared else first
        return ParsedValue(value.path, content, self._place(value), start)
