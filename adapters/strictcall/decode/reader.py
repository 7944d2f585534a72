"""Reads the output token by token: its text, calls and stop strings, and then their values."""

import bisect
import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strictcall.chat.format import RenderedRequest
from strictcall.chat.reply.prose import ProseParser
from strictcall.decode.plan import Plan
from strictcall.decode.values import ParsedValue, TokenRange, ValidationFailure, ValueReader
from strictcall.engine.job import Token
from strictcall.errors import ConflictError, InvalidResultError
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Delta,
    Logprob,
    Request,
    TextDelta,
)
from strictcall.outputs.types import Output
from strictcall.schema import Schema
from strictcall.tools import Tool
from strictcall.vocabulary import Vocabulary

# A control token is no text, so one of these stands for it. No decoded text holds a surrogate.
_FIRST_SIGN = 0xD800
_SIGNS = re.compile("[\ud800-\udfff]")


class StopFinder:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: Collection[str], vocabulary: Vocabulary) -> None:
        self.found: str | None = None
        # For each special token that a stop spells, the character to feed in its place.
        self.signs: dict[int, str] = {}
        self._stops = {stop: stop for stop in stops}
        for stop in stops:
            signed = stop
            for spelling in (found[1] for found in vocabulary.find_special(stop)):
                sign = chr(_FIRST_SIGN + len(self.signs) % 2048)
                sign = self.signs.setdefault(vocabulary.special[spelling], sign)
                signed = signed.replace(spelling, sign)
            self._stops[signed] = stop
        self._sorted = sorted(self._stops)
        self._held = ""

    def feed(self, text: str) -> str:
        if not self._stops:
            return text
        text = self._held + text
        hits = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if hits:
            _, end, stop = min(hits)
            self.found, self._held = self._stops[stop], ""
        else:
            end = next((at for at in range(len(text)) if self._begins(text[at:])), len(text))
            self._held = text[end:]
        return _SIGNS.sub("", text[:end])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return _SIGNS.sub("", held)

    def _begins(self, text: str) -> bool:
        at = bisect.bisect_left(self._sorted, text)
        return at < len(self._sorted) and self._sorted[at].startswith(text)


class TokenParser:
    def __init__(
        self, rendered: RenderedRequest, request: Request, vocabulary: Vocabulary, skipped: int
    ) -> None:
        """The first `skipped` bytes of the output repeat the prompt."""
        self.in_echo = False
        self._skipped = skipped
        # Set once a stop string has ended the reply.
        self.stopped = False
        self._rendered = rendered
        self._vocabulary = vocabulary
        self._parser = rendered.new_parser()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # Stop strings apply to free text alone: elsewhere they would cut a value short.
        self._stops = StopFinder(() if request.output else request.options.stop, vocabulary)
        self._stop_tokens = {} if request.must_call else self._stops.signs

    @property
    def in_call(self) -> bool:
        return self._parser.in_call and not self.stopped

    @property
    def stop(self) -> str | None:
        return self._stops.found

    @property
    def prose(self) -> str | None:
        """The model's own words, if they stand in place of the typed answer that was asked for."""
        return self._parser.prose if isinstance(self._parser, ProseParser) else None

    def feed(self, token: int) -> list[Delta]:
        is_marker = token in self._rendered.markers
        is_silent = token in self._vocabulary.control and not is_marker
        if token in self._stop_tokens and (is_silent or is_marker) and not self.in_call:
            events = self._filter([TextDelta(self._stop_tokens[token])])
            return events if is_silent or self.stopped else events + self._parse(token)
        return [] if is_silent else self._parse(token)

    def _parse(self, token: int) -> list[Delta]:
        piece = self._vocabulary.pieces[token]
        self.in_echo = 0 < len(piece) <= self._skipped
        piece, self._skipped = piece[self._skipped :], max(0, self._skipped - len(piece))
        return self._filter(self._parser.feed(self._decoder.decode(piece)))

    def finish(self, *, whole: bool = True) -> list[Delta]:
        """Gives up held text. A character that the token limit cut in two is left out."""
        events = [] if self.stopped else self._filter(self._parser.finish(whole=whole))
        return events + _text(self._stops.flush())

    def _filter(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if isinstance(event, TextDelta):
                events += _text(self._stops.feed(event.text))
                self.stopped = self._stops.found is not None
            else:
                events += _text(self._stops.flush())
                events.append(event)
            if self.stopped:
                break
        return events


def _text(text: str) -> list[Delta]:
    return [TextDelta(text)] if text else []


class Entry(NamedTuple):
    # The position of the token that completed the event.
    position: int
    event: Delta | Logprob


@dataclass(eq=False)
class Document:
    """The part of a reply that one output type governs: the answer, or one call's arguments."""

    output: Output
    # The call's index, and its tool.
    call: int | None = None
    tool: Tool | None = None
    # The tokens before this one name the tool.
    named_until: int = 0
    pieces: list[str] = field(default_factory=list)
    first_token: int = 0
    # The token that ended the call.
    ended_at: int | None = None

    def __post_init__(self) -> None:
        self.schema = self.output if isinstance(self.output, Schema) else None
        # It stays empty for text that is not JSON.
        self.reader = ValueReader(self.schema.cursor() if self.schema else None)

    @property
    def label(self) -> str:
        return f"Tool {self.tool.name!r}: " if self.tool else ""

    @property
    def is_result(self) -> bool:
        """Whether it is a typed result, and not a call that would be run."""
        return self.tool is None or self.tool.is_result

    @property
    def is_container(self) -> bool:
        return self.schema is not None and self.schema.root.types <= {"object", "array"}


class ReplyBuffer:
    def __init__(self, plan: Plan) -> None:
        self.tokens: list[Token] = []
        self.entries: list[Entry] = []
        self.parser = TokenParser(plan.rendered, plan.request, plan.vocabulary, len(plan.echo))
        self.value: Any = None
        self.document = Document(plan.request.output) if plan.request.output else None
        self.documents = [self.document] if self.document else []
        # The values that have ended since the caller last emptied this.
        self.ended: list[tuple[Document, ParsedValue]] = []
        # Why the value that the last token ended is not valid, if it is not.
        self.failure: ValidationFailure | None = None
        self._plan = plan
        # A parser may hold text back, so an event can come from any token since the last event.
        self._since = 0

    def add(self, token: Token, *, verify: bool = True) -> None:
        """`verify` is off for tokens that passed before a rewind, which need no second check."""
        self.tokens.append(token)
        self.failure = self._record(self.parser.feed(token.id), verify)
        if token.logprob is not None and not self.parser.in_echo:
            pieces = self._plan.vocabulary.pieces
            others = tuple(Logprob(pieces[other], score) for other, score in token.alternatives)
            scored = Logprob(pieces[token.id], token.logprob, others)
            self.entries.append(Entry(len(self.tokens) - 1, scored))

    def finish(self, *, whole: bool) -> None:
        self.failure, answer = self._record(self.parser.finish(whole=whole), True), self.document
        if self.failure and answer and answer.tool:
            # A call that is only found at the end was free text. Written again, it may be none.
            raise InvalidResultError(self.failure.reason)
        if self.failure or not whole or answer is None or answer.call is not None:
            return
        if self.parser.prose is not None:
            return
        known = len(answer.reader.values)
        answer.reader.close()
        self._note_ends(answer, known)
        self.failure = self._load(answer)

    def events(self, kind: Any) -> Iterator[Any]:
        return (entry.event for entry in self.entries if isinstance(entry.event, kind))

    def _record(self, events: list[Delta], verify: bool) -> ValidationFailure | None:
        position = len(self.tokens) - 1
        origin = (min(self._since, position), position)
        for event in events:
            self._since = position + 1
            if failure := self._check(event, origin, verify):
                return failure
            self.entries.append(Entry(position, event))
        return None

    def _check(
        self, event: Delta, origin: tuple[int, int], verify: bool
    ) -> ValidationFailure | None:
        document = self.document
        if isinstance(event, CallStart):
            tool = next(tool for tool in self._plan.request.tools if tool.name == event.name)
            if tool.problem:
                reason = f"The model called tool {tool.name!r}, which cannot be called."
                raise ConflictError(f"{reason} {tool.problem}")
            self.document = Document(tool.schema, event.index, tool, origin[1] + 1)
            self.documents.append(self.document)
        elif document and isinstance(event, CallEnd):
            document.ended_at = origin[1]
            failure = self._load(document) if verify else None
            self.document = document if failure else None
            return failure
        elif document and isinstance(event, ArgumentsDelta | TextDelta):
            if not document.pieces:
                document.first_token = origin[0]
            document.pieces.append(event.text)
            if document.schema:
                return self._follow(document, event.text, origin, verify)
        return None

    def _follow(
        self, document: Document, text: str, origin: tuple[int, int], verify: bool
    ) -> ValidationFailure | None:
        known = len(document.reader.values)
        failure = document.reader.feed(text, origin, verify=verify)
        if verify:
            self._note_ends(document, known)
        reason = failure and f"{document.label}The result is not valid: {failure.reason}"
        return failure._replace(reason=reason) if failure and reason else None

    def _note_ends(self, document: Document, known: int) -> None:
        self.ended += ((document, written) for written in document.reader.values[known:])

    def _load(self, document: Document) -> ValidationFailure | None:
        try:
            self.value = document.output.load("".join(document.pieces))
        except InvalidResultError as error:
            values = {written.path: written for written in document.reader.values}
            path = getattr(error, "path", ())
            while path and path not in values:
                path = path[:-1]
            first, written = document.first_token, values.get(path)
            whole = TokenRange(first, first, len(self.tokens) - 1, in_array=False)
            place, message = written.place if written else whole, getattr(error, "message", "")
            return ValidationFailure(f"{document.label}{error}", place, written, message)
        return None
