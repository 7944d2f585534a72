"""A reply as a row of blocks, which is how the Responses and Messages formats see it."""

import abc
import base64
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, assert_never

from strictcall.errors import warn
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Event,
    Logprob,
    ReasoningDelta,
    Reply,
    TextDelta,
)
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json

Kind = Literal["reasoning", "text", "call"]

# The options of a request that only fills the cache. A prompt is evaluated for its first token.
PREWARMING = {"max_tokens": 1, "on_length": "report", "on_conflict": "allow"}

_PACKED = "strictcall1:"


@dataclass
class Block:
    kind: Kind
    index: int
    call_id: str = ""
    name: str = ""
    # For a call, the pieces of its arguments.
    pieces: list[str] = field(default_factory=list)
    whole: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlockWriter(abc.ABC):
    """Writes the response to one request. One block is open at a time."""

    def __init__(self, *, prewarms: bool) -> None:
        """A request that `prewarms` only fills the cache, and what the model writes is dropped."""
        self._prewarms = prewarms
        self._blocks: list[Block] = []
        self._open: Block | None = None
        self._started = False

    def chunks(self, event: Event) -> list[Json]:
        if not self._prewarms:
            return list(self._chunks(event))
        return list(self._chunks(_emptied(event))) if isinstance(event, Reply) else []

    def ping(self) -> list[Json]:
        """For a stream with nothing else to send: its first events, then any that say nothing."""
        started, self._started = self._started, True
        return list(self._idle() if started else self._start())

    def completion(self, reply: Reply) -> Json:
        """The whole response: what a stream of the same reply adds up to."""
        for event in _replayed(reply):
            self.chunks(event)
        return self._whole(_emptied(reply) if self._prewarms else reply)

    def _chunks(self, event: Event) -> Iterator[Json]:
        if not self._started:
            self._started = True
            yield from self._start()
        match event:
            case TextDelta():
                yield from self._add("text", event.text)
            case ReasoningDelta():
                yield from self._add("reasoning", event.text)
            case ArgumentsDelta():
                yield from self._add("call", event.text)
            case CallStart():
                yield from self._begin("call", event.id, event.name)
            case CallEnd():
                yield from self._finish(whole=True)
            case Logprob():
                yield from self._scored(event)
            case Reply():
                in_call = self._open is not None and self._open.kind == "call"
                yield from self._finish(whole=event.finish_reason != "length" and not in_call)
                yield from self._end(event)
            case _:
                assert_never(event)

    def _add(self, kind: Kind, text: str) -> Iterator[Json]:
        if self._open is None or self._open.kind != kind:
            yield from self._begin(kind)
        block = self._blocks[-1]
        block.pieces.append(text)
        yield from self._grown(block, text)

    def _begin(self, kind: Kind, call_id: str = "", name: str = "") -> Iterator[Json]:
        yield from self._finish(whole=self._open is None or self._open.kind != "call")
        self._open = Block(kind, len(self._blocks), call_id, name)
        self._blocks.append(self._open)
        yield from self._opened(self._open)

    def _finish(self, *, whole: bool) -> Iterator[Json]:
        if block := self._open:
            block.whole, self._open = whole, None
            yield from self._closed(block)

    @property
    def _kept(self) -> list[Block]:
        """All but a call that was cut off."""
        return [block for block in self._blocks if block.whole or block.kind != "call"]

    @abc.abstractmethod
    def failed(self, failure: Failure) -> list[Json]:
        """The events that end a stream which has begun."""

    @abc.abstractmethod
    def _start(self) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _opened(self, block: Block) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _grown(self, block: Block, text: str) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _closed(self, block: Block) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _end(self, reply: Reply) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _whole(self, reply: Reply) -> Json: ...

    def _idle(self) -> Iterator[Json]:
        yield from ()

    def _scored(self, scored: Logprob) -> Iterator[Json]:
        yield from ()


def _emptied(reply: Reply) -> Reply:
    usage = dataclasses.replace(reply.usage, completion_tokens=0, reasoning_tokens=0)
    return Reply("", "", (), "length", usage, reply.timings, "")


def _replayed(reply: Reply) -> Iterator[Event]:
    if reply.reasoning:
        yield ReasoningDelta(reply.reasoning)
    if reply.text:
        yield TextDelta(reply.text)
    yield from reply.logprobs or ()
    for index, call in enumerate(reply.tool_calls):
        yield CallStart(index, call.id, call.name)
        yield ArgumentsDelta(index, call.arguments)
        yield CallEnd(index, call)
    yield reply


def pack_reasoning(text: str) -> str:
    """For the opaque field in which a client carries reasoning to the next turn. No secret."""
    return _PACKED + base64.b64encode(text.encode()).decode()


def unpack_reasoning(packed: str) -> str:
    try:
        if packed.startswith(_PACKED):
            return base64.b64decode(packed.removeprefix(_PACKED)).decode()
    except ValueError:
        pass
    if packed:
        warn("Earlier reasoning that another provider encrypted is left out of the prompt.")
    return ""
