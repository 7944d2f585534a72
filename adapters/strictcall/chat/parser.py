"""Turns the text of a reply into events, however it is split."""

import re
import secrets
from collections.abc import Generator
from typing import Protocol

from strictcall.chat.dialect import Dialect
from strictcall.errors import GenerationError
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Delta,
    Request,
    TextDelta,
    ToolCall,
)

_STRUCTURE = re.compile(r'\\.?|["{}]')


class Parser(Protocol):
    @property
    def in_call(self) -> bool:
        """Whether the text so far stops inside a call or its markup."""

    def feed(self, text: str) -> list[Delta]: ...

    def finish(self) -> list[Delta]:
        """Gives up the text that was held back in case it began a marker."""


class TextParser:
    """For replies that hold no markup."""

    in_call = False

    def feed(self, text: str) -> list[Delta]:
        return [TextDelta(text)] if text else []

    def finish(self) -> list[Delta]:
        return []


class ReplyParser:
    """Reads what `reply_rule` admits. It is a coroutine that yields when it needs more text."""

    def __init__(self, dialect: Dialect, request: Request, text_opener: str | None) -> None:
        self.in_call = True
        self._dialect = dialect
        self._heads = {
            dialect.call_open + tool.name + dialect.name_close: tool.name
            for tool in request.callable_tools
        }
        self._text_opener = text_opener
        self._buffer = ""
        self._events: list[Delta] = []
        self._reader = self._read_reply()

    def feed(self, text: str) -> list[Delta]:
        self._buffer += text
        next(self._reader)
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Delta]:
        return []

    def _read_reply(self) -> Generator[None]:
        openers = [] if self._text_opener is None else [self._text_opener]
        head = yield from self._expect(*self._heads, *openers)
        index = 0
        while head in self._heads:
            yield from self._read_call(index, self._heads[head])
            index += 1
            self.in_call = False
            while not self._buffer:
                yield
            self.in_call = True
            yield from self._expect(self._dialect.separator)
            head = yield from self._expect(*self._heads)
        self.in_call = False
        while True:
            if text := self._take(len(self._buffer)):
                self._events.append(TextDelta(text))
            yield

    def _read_call(self, index: int, name: str) -> Generator[None]:
        start = CallStart(index, f"call_{secrets.token_hex(12)}", name)
        self._events.append(start)
        parts, depth, quoted, whole = [], 0, False, False
        while not whole:
            end = len(self._buffer)
            for found in _STRUCTURE.finditer(self._buffer):
                if found[0] == "\\":
                    end -= 1
                elif found[0] == '"':
                    quoted = not quoted
                elif not quoted:
                    depth += 1 if found[0] == "{" else -1
                    if whole := not depth:
                        end = found.end()
                        break
            if end:
                parts.append(self._take(end))
                self._events.append(ArgumentsDelta(index, parts[-1]))
            if not whole:
                yield
        yield from self._expect(self._dialect.call_close)
        self._events.append(CallEnd(index, ToolCall(start.id, name, "".join(parts))))

    def _expect(self, *options: str) -> Generator[None, None, str]:
        while True:
            for option in options:
                if self._buffer.startswith(option):
                    return self._take(len(option))
            if not any(option.startswith(self._buffer) for option in options):
                raise GenerationError(f"The reply left its syntax at {self._buffer!r:.80}.")
            yield

    def _take(self, length: int) -> str:
        taken, self._buffer = self._buffer[:length], self._buffer[length:]
        return taken
