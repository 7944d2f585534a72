"""What goes in and comes out: a `Request`, a stream of `Event`s, and the `Reply` that ends it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from strictcall.images import Image
from strictcall.options.request import Options
from strictcall.outputs.types import Output
from strictcall.schema import Citation
from strictcall.tools import Tool

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "tool_calls"]
# What the caller is handed. A "reply" says how it ended. A bare "value" cannot, so cut-off text
# counts only if it is whole as it stands; for a "finished value", not even then.
Delivery = Literal["reply", "value", "finished value"]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    # A JSON object.
    arguments: str


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    reasoning: str = ""
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Request:
    # A conversation, or raw text to continue without the chat template.
    prompt: tuple[Message, ...] | str
    options: Options = field(default_factory=Options)
    tools: tuple[Tool, ...] = ()
    # A tool means exactly one call to it.
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_calls: bool = True
    output: Output | None = None
    delivery: Delivery = "reply"
    # Whether the reply has `confidences`, which cost a little for every token.
    rated: bool = False
    # Who asks: an API key's digest, a user. Requests share cached prefixes only if this is equal.
    scope: tuple[str, ...] = ()
    # Whether sources that the prompt lacks are added. A RAG chain shows them part by part itself.
    shows_sources: bool = True

    @property
    def callable_tools(self) -> tuple[Tool, ...]:
        if isinstance(self.tool_choice, Tool):
            return (self.tool_choice,)
        if self.tool_choice == "none":
            return ()
        return tuple(tool for tool in self.tools if not tool.problem)

    @cached_property
    def validates(self) -> bool:
        """Whether a value is checked beyond the grammar, which may run users' code."""
        outputs = [self.output, *(tool.schema for tool in self.callable_tools)]
        return any(getattr(output, "checked_after", ()) for output in outputs)

    @property
    def shown_tools(self) -> tuple[str, ...] | None:
        """What a reply says of a request that `max_tools` has narrowed."""
        names = tuple(tool.name for tool in self.tools)
        return names if names and self.options.max_tools else None

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def single_call(self) -> bool:
        return isinstance(self.tool_choice, Tool) or not self.parallel_calls


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class Timings:
    forward_passes: int
    forced_tokens: int
    prompt_ms: float
    generation_ms: float


@dataclass(frozen=True)
class Logprob:
    piece: bytes
    logprob: float
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class Conflict:
    """A place where the model wanted another value than the schema or a validator allowed."""

    path: str
    """A JSON Pointer into the result, or into the call's arguments."""
    wanted: Any
    """The whole value that the model would have written."""
    written: Any
    """The valid value that took its place."""
    keyword: str
    """What refused it: a keyword of JSON Schema, such as "maximum", or "validator"."""
    call: int | None = None
    """The index of the tool call, if it is in one."""
    # Whether `wanted` came from the conversation, or may have, and why it was refused. They decide
    # and word the error. Responses do not carry them.
    given: bool = field(default=False, compare=False, repr=False)
    reason: str = field(default="", compare=False, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """As responses hold it: without `call` unless it is in one."""
        fields = {name: getattr(self, name) for name in ("path", "wanted", "written", "keyword")}
        return fields if self.call is None else fields | {"call": self.call}


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int
    id: str
    name: str


@dataclass(frozen=True)
class ArgumentsDelta:
    """The next part of a call's arguments, as JSON text whatever syntax the model writes."""

    index: int
    text: str


@dataclass(frozen=True)
class CallEnd:
    """The call is whole. Once it leaves the turn, it has also been validated."""

    index: int
    call: ToolCall


@dataclass(frozen=True)
class Reply:
    """The last event of a stream, and the sum of those before it."""

    text: str
    reasoning: str
    # Whole, valid calls only.
    tool_calls: tuple[ToolCall, ...]
    finish_reason: FinishReason
    usage: Usage
    timings: Timings
    # What the model wrote, markers included.
    raw_text: str
    logprobs: tuple[Logprob, ...] | None = None
    # The validated value, if the request had an output type and the reply is a whole answer.
    value: Any = None
    # Whether on_length="close" steered the reply to an early end.
    shortened: bool = False
    conflicts: tuple[Conflict, ...] = ()
    # For each JSON Pointer into `value`, if the request was `rated`.
    confidences: dict[str, float] | None = None
    # With `max_tools`, the names of the tools that the model saw.
    shown_tools: tuple[str, ...] | None = None
    quotes: tuple[Citation, ...] = ()
    # The stop string that ended it.
    stop: str | None = None


Delta = TextDelta | ReasoningDelta | CallStart | ArgumentsDelta | CallEnd
Event = Delta | Logprob | Reply
