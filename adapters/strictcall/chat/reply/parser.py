"""Turns the text of a reply into events, however it is split."""

import re
import secrets
from collections.abc import Iterable
from typing import Protocol

from strictcall.chat.dialect import SLOT, SLOT_CHARACTERS, fill, trigger
from strictcall.chat.reply.layout import CLOSING_QUOTES, Layout, is_mention, literal_start
from strictcall.chat.reply.scanner import SPACE, Reading, Scanner, Sink, read_value
from strictcall.chat.reply.tag_reader import TagReader, awkward_choices
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Delta,
    ReasoningDelta,
    TextDelta,
    ToolCall,
)
from strictcall.tools import Tool

_SLOT_RUNS = {slot: re.compile(f"{characters}*") for slot, characters in SLOT_CHARACTERS.items()}


class Parser(Protocol):
    @property
    def in_call(self) -> bool:
        """Whether the text so far stops inside a call or its markup."""

    def feed(self, text: str) -> list[Delta]: ...

    def finish(self, *, whole: bool = True) -> list[Delta]:
        """Gives up the text that was held back in case it began a marker.

        `whole` is False if the token limit ended the reply, and not the model.
        """


class TextParser:
    """For replies that hold no markup."""

    in_call = False

    def feed(self, text: str) -> list[Delta]:
        return [TextDelta(text)] if text else []

    def finish(self, *, whole: bool = True) -> list[Delta]:
        return []


class WithoutFirstSpace:
    """For templates that put a space between the prompt and the answer."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._begun = False

    @property
    def in_call(self) -> bool:
        return self._parser.in_call

    def feed(self, text: str) -> list[Delta]:
        events = self._parser.feed(text)
        if events and not self._begun:
            self._begun = True
            if isinstance(first := events[0], TextDelta):
                events[:1] = TextParser().feed(first.text.removeprefix(" "))
        return events

    def finish(self, *, whole: bool = True) -> list[Delta]:
        return self._parser.finish(whole=whole)


class ReplyParser:
    """Reads what `reply_rule` admits. It is a coroutine that yields when it needs more text."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._dialect = layout.dialect
        self._scanner = Scanner()
        self._events: list[Delta] = []
        self._arguments: list[str] = []
        self._arguments_sent = 0
        self._index = 0
        # What unread text would be if the reply ended now. None for markup.
        self._prose: type[TextDelta | ReasoningDelta] | None = None
        # Whitespace after prose, which belongs to the markup if markup follows.
        self._spaces: list[str] = []
        self._calling = False
        # While set, unread text that begins this one may yet be the end of the reply.
        self._ending: str | None = None
        # Whatever came after the reply's last markup.
        self.surplus = ""
        self.in_reasoning = False
        # Whether the unread text starts with a closer of reasoning that may be only a mention.
        self._in_doubt = False
        self._ended = False
        self._reader = self._read_reply()
        next(self._reader)

    @property
    def in_call(self) -> bool:
        if self._ending is not None:
            return not self._ending.startswith(self._scanner.rest.rstrip())
        return self._calling

    def feed(self, text: str) -> list[Delta]:
        self._scanner.feed(text)
        next(self._reader, None)
        self._send_arguments()
        events, self._events = self._events, []
        return events

    def finish(self, *, whole: bool = True) -> list[Delta]:
        self._ended = whole
        events = self.feed("") if self._in_doubt else []
        kind, self._prose = self._prose, None
        text = "".join(self._spaces) + self._scanner.rest
        text = text.rstrip() if kind is ReasoningDelta else text
        return [*events, kind(text)] if kind and text else events

    def _read_reply(self) -> Reading[None]:
        layout, dialect, scanner = self._layout, self._dialect, self._scanner
        lead = yield from self._read_reasoning()
        answer_open = dialect.answer_open
        if answer_open or not layout.may_answer:
            self._prose, self._calling = None, bool(layout.tools)
            starts = [*self._starts(""), answer_open] if answer_open else []
            answering = (yield from scanner.peek(starts)) == answer_open
        else:
            self._prose = TextDelta
            answering = layout.calls_follow_text or not (yield from scanner.peek(layout.triggers()))
        if not answering:
            yield from self._read_calls("")
        else:
            scanner.skip(len(answer_open))
            if layout.output and not answer_open:
                self._write(TextDelta)(lead.lstrip("\n"))
            elif not answer_open:
                self._spaces = [_indentation(lead)]
            interlude = dialect.interlude or ""
            skipped = layout.empty_answer_first and (
                yield from scanner.peek(self._starts(interlude))
            )
            if skipped or (yield from self._read_answer()):
                yield from self._read_calls(interlude)
        self._prose, self._calling, self._ending = None, False, None
        while True:
            self.surplus += scanner.skip(len(scanner.rest))
            yield

    def _read_reasoning(self) -> Reading[str]:
        """Returns the whitespace that came before whatever is next."""
        layout, scanner = self._layout, self._scanner
        lead = (yield from scanner.run(SPACE)) if layout.padded else ""
        if not self._dialect.reasoning or layout.thinking == "off":
            return lead
        opener, closer = self._dialect.reasoning
        if layout.thinking == "optional":
            self._prose = None if self._dialect.answer_open or not layout.may_answer else TextDelta
            if layout.bare_closer and (yield from scanner.accept(closer)):
                return (yield from scanner.run(SPACE))
            if not (yield from scanner.accept(opener)):
                return lead
            self._prose, self.in_reasoning = ReasoningDelta, True
            yield from scanner.run(SPACE)
        else:
            self._prose, self.in_reasoning = ReasoningDelta, True
            if (yield from scanner.peek(layout.early_triggers)):
                self.in_reasoning = False
                return lead
        write, mention = self._write(ReasoningDelta, hold=True), layout.mention_in_reasoning
        thought: list[str] = []
        while (yield from self._until_mentioned((closer,), mention, write, thought)):
            if (yield from self._closes_after_all(closer)):
                break
            thought.append(closer)
            write(scanner.skip(len(closer)))
        scanner.skip(len(closer))
        self._prose, self._spaces, self.in_reasoning = None, [], False
        return (yield from scanner.run(SPACE))

    def _until_mentioned(
        self, markers: tuple[str, ...], mention: str, write: Sink, read: list[str]
    ) -> Reading[str | None]:
        """Reads up to one of `markers`, and returns it if the text in `read` only mentions it."""

        def keep(text: str) -> None:
            read.append(text)
            write(text)

        marker = yield from self._scanner.until(markers, keep)
        return marker if is_mention(mention, "".join(read)) else None

    def _closes_after_all(self, closer: str) -> Reading[bool]:
        """A closer that looks like a mention counts if the reply ends without another."""
        self._in_doubt = True
        while True:
            after = self._scanner.rest[len(closer) :]
            is_mention = after.startswith(CLOSING_QUOTES) or closer in after
            if is_mention or self._ended:
                self._in_doubt = False
                return not is_mention
            yield

    def _read_answer(self) -> Reading[bool]:
        """Returns whether calls follow."""
        layout, lead = self._layout, self._dialect.interlude or ""
        self._prose, self._calling = TextDelta, False
        close = layout.answer_close
        stops = layout.triggers(lead) if layout.calls_follow_text else ()
        stops += (trigger(close),) if close else ()
        hold = bool(stops) and layout.output is None
        write, read = self._write(TextDelta, hold=hold), list[str]()
        while marker := (yield from self._until_mentioned(stops, layout.mention, write, read)):
            if marker == trigger(close):
                break
            read.append(marker[0])
            write(self._scanner.skip(1))
        self._prose, self._ending = None, close
        starts = self._starts(lead) if layout.calls_follow_text else []
        return bool(starts) and not (
            close and (yield from self._scanner.peek([*starts, close])) == close
        )

    def _read_calls(self, lead: str) -> Reading[None]:
        dialect, scanner = self._dialect, self._scanner
        self._prose, self._calling, self._ending = None, True, None
        yield from self._read_call(self._layout.openings(lead))
        while dialect.separator is not None:
            self._ending = None if dialect.section_close else dialect.trailer
            openings = [dialect.separator + spelling for spelling in dialect.call_opens]
            endings = [literal_start(dialect.section_close) or dialect.trailer]
            found = yield from scanner.peek([*self._named(openings), *filter(None, endings)])
            if found is None or found in endings:
                break
            self._ending = None
            yield from self._read_call(openings)
        yield from self._read_spelling([dialect.section_close])

    def _read_call(self, openings: list[str]) -> Reading[None]:
        dialect = self._dialect
        heads = {fill(it, name=tool.name): tool for it in openings for tool in self._layout.tools}
        tool = heads[(yield from self._read_spelling(heads))]
        start = CallStart(self._index, f"call_{secrets.token_hex(12)}", tool.name)
        self._events.append(start)
        close = fill(dialect.call_close, name=tool.name)
        yield from self._read_arguments(tool, literal_start(close))
        yield from self._read_spelling([close])
        self._send_arguments()
        call = ToolCall(start.id, tool.name, "".join(self._arguments))
        self._events.append(CallEnd(self._index, call))
        self._index, self._arguments, self._arguments_sent = self._index + 1, [], 0

    def _read_arguments(self, tool: Tool, closer: str) -> Reading[None]:
        scanner, notation, sink = self._scanner, self._dialect.notation, self._arguments.append
        if tags := self._dialect.tags:
            scanner.literals = awkward_choices(self._dialect, tool.schema)
            return TagReader(scanner, tags, notation, tool.schema, sink).read(closer)
        return read_value(scanner, notation, sink)

    def _read_spelling(self, spellings: Iterable[str]) -> Reading[str]:
        """Reads one of `spellings`, with whatever the model put in its slots."""
        candidates = {spelling: SLOT.split(spelling) for spelling in spellings}
        while True:
            text = yield from self._scanner.expect(*(parts[0] for parts in candidates.values()))
            candidates = {key: parts[1:] for key, parts in candidates.items() if parts[0] == text}
            spelling, parts = next(iter(candidates.items()))
            if not parts:
                return spelling
            yield from self._scanner.run(_SLOT_RUNS[parts[0]])
            candidates = {key: parts[1:] for key, parts in candidates.items() if parts}

    def _starts(self, lead: str) -> list[str]:
        return self._named(self._layout.openings(lead))

    def _named(self, openings: list[str]) -> list[str]:
        tools = self._layout.tools
        return [literal_start(fill(it, name=tool.name)) for it in openings for tool in tools]

    def _write(self, kind: type[TextDelta | ReasoningDelta], *, hold: bool = False) -> Sink:
        def write(text: str) -> None:
            body = text.rstrip() if hold else text
            if body:
                self._events.append(kind("".join(self._spaces) + body))
                self._spaces = []
            self._spaces.append(text[len(body) :])

        return write

    def _send_arguments(self) -> None:
        if text := "".join(self._arguments[self._arguments_sent :]):
            self._events.append(ArgumentsDelta(self._index, text))
        self._arguments_sent = len(self._arguments)


def _indentation(lead: str) -> str:
    """What belongs to an answer's first line, of the whitespace before it."""
    spaces = lead.rpartition("\n")[2]
    return "" if spaces == " " else spaces
