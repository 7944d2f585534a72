"""The output so far: its tokens, their events, and the checks on its values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strictcall.engine.job import Token
from strictcall.errors import ConflictError, InvalidResultError
from strictcall.messages import ArgumentsDelta, CallEnd, CallStart, Delta, Logprob, TextDelta
from strictcall.outputs.types import Output
from strictcall.schema import Schema
from strictcall.tools import Tool
from strictcall.turn.checker import Fault, JsonChecker, TokenRange, Written
from strictcall.turn.plan import Plan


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
        self.checker = JsonChecker(self.schema.cursor() if self.schema else None)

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
        self.reader = plan.new_reader()
        self.value: Any = None
        self.document = Document(plan.request.output) if plan.request.output else None
        self.documents = [self.document] if self.document else []
        # The values that have ended since the caller last emptied this.
        self.ended: list[tuple[Document, Written]] = []
        self._plan = plan
        # A parser may hold text back, so an event can come from any token since the last event.
        self._since = 0

    @property
    def settled(self) -> int:
        """How many tokens no check of a single value can take back."""
        held = self.document.checker.held_from if self.document else None
        return len(self.tokens) if held is None else held

    def add(self, token: Token, *, verify: bool = True) -> Fault | None:
        """`verify` is off for tokens that passed before a rewind, which need no second check."""
        self.tokens.append(token)
        fault = self._record(self.reader.feed(token.id), verify)
        if token.logprob is not None and not self.reader.in_echo:
            pieces = self._plan.vocabulary.pieces
            others = tuple(Logprob(pieces[other], score) for other, score in token.alternatives)
            scored = Logprob(pieces[token.id], token.logprob, others)
            self.entries.append(Entry(len(self.tokens) - 1, scored))
        return fault

    def finish(self, *, whole: bool) -> Fault | None:
        fault, answer = self._record(self.reader.finish(whole=whole), verify=True), self.document
        if fault or not whole or answer is None or answer.call is not None:
            return fault
        if self.reader.prose is not None:
            return None
        known = len(answer.checker.values)
        answer.checker.close()
        self._note_ends(answer, known)
        return self._load(answer)

    def events(self, kind: Any) -> Iterator[Any]:
        return (entry.event for entry in self.entries if isinstance(entry.event, kind))

    def _record(self, events: list[Delta], verify: bool) -> Fault | None:
        position = len(self.tokens) - 1
        origin = (min(self._since, position), position)
        for event in events:
            self._since = position + 1
            if fault := self._check(event, origin, verify):
                return fault
            self.entries.append(Entry(position, event))
        return None

    def _check(self, event: Delta, origin: tuple[int, int], verify: bool) -> Fault | None:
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
            fault = self._load(document) if verify else None
            self.document = document if fault else None
            return fault
        elif document and isinstance(event, ArgumentsDelta | TextDelta):
            if not document.pieces:
                document.first_token = origin[0]
            document.pieces.append(event.text)
            if document.schema:
                return self._follow(document, event.text, origin, verify)
        return None

    def _follow(
        self, document: Document, text: str, origin: tuple[int, int], verify: bool
    ) -> Fault | None:
        known = len(document.checker.values)
        fault = document.checker.feed(text, origin, verify=verify)
        if verify:
            self._note_ends(document, known)
        reason = fault and f"{document.label}The result is not valid: {fault.reason}"
        return fault._replace(reason=reason) if fault and reason else None

    def _note_ends(self, document: Document, known: int) -> None:
        self.ended += ((document, written) for written in document.checker.values[known:])

    def _load(self, document: Document) -> Fault | None:
        try:
            self.value = document.output.load("".join(document.pieces))
        except InvalidResultError as error:
            values = {written.path: written for written in document.checker.values}
            path = getattr(error, "path", ())
            while path and path not in values:
                path = path[:-1]
            first, written = document.first_token, values.get(path)
            whole = TokenRange(first, first, len(self.tokens) - 1, in_array=False)
            return Fault(f"{document.label}{error}", written.place if written else whole, written)
        return None
