"""What goes in and comes out: a `Request`, a stream of `Event`s, and the `Reply` that ends it."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from strictcall._pickles import stored
from strictcall.coercion import Conventions
from strictcall.documents.images import Image
from strictcall.options.request import Options
from strictcall.outputs.types import Output
from strictcall.schema import Citation
from strictcall.tools import Tool

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "tool_calls"]
# The keyword of a conflict about which tool is called, and the reason of one that has two readings.
TOOL = "tool"
AMBIGUOUS = "it can be read in more than one way"
# The keyword of a conflict about a required value that nobody gave.
INVENTED = "invented"
# What the caller is handed. A "reply" says how it ended. A bare "value" cannot, so cut-off text
# counts only if it is whole as it stands; for a "finished value", not even then.
TruncationPolicy = Literal["reply", "value", "finished value"]


@stored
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
    # Set if it is our own addition to the conversation, which then gives no values.
    added: bool = False


@dataclass(frozen=True)
class Candidates:
    """Texts to score, each as what the reply goes on with after its `prefill`."""

    texts: tuple[str, ...]
    # One of these has to follow a text. "" is the end of generation. With none, anything may.
    ends: tuple[str, ...] = ("",)
    # Other requests share the prompt up to this text, so a recurrent state is saved there.
    own_text: str = ""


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
    truncation: TruncationPolicy = "reply"
    # Whether the reply has `confidences`, which cost a little for every token.
    with_confidence: bool = False
    # Who asks: an API key's digest, a user. Requests share cached prefixes only if this is equal.
    scope: tuple[str, ...] = ()
    # Whether sources that the prompt lacks are added. A RAG chain shows them part by part itself.
    shows_sources: bool = True
    # With these nothing is written, and the reply has their `scores`.
    candidates: Candidates | None = None
    # A stream holds back the calls to these tools, since a strategy may still withdraw them.
    held_tools: frozenset[str] = frozenset()
    # The same for all of the reply.
    holds_reply: bool = False
    # The turns of the examples that are shown. They are no part of the conversation.
    examples: tuple[Message, ...] = ()
    # `timeout` counts from here, also for the requests that a strategy derives from this one.
    began: float = field(default_factory=time.monotonic, compare=False)

    @property
    def deadline(self) -> float:
        timeout: float = self.options.timeout or math.inf
        return self.began + timeout

    @property
    def scored(self) -> bool:
        return bool(self.options.logprobs or self.options.top_logprobs)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The conversation. A raw prompt counts as what a user said."""
        return (Message("user", self.prompt),) if isinstance(self.prompt, str) else self.prompt

    @cached_property
    def conventions(self) -> Conventions:
        texts = [message.content for message in self.messages if not message.added]
        return Conventions(self.options.locale, self.options.timezone, texts)

    @property
    def has_quotes(self) -> bool:
        outputs = [self.output, *(tool.schema for tool in self.callable_tools)]
        return any(getattr(output, "has_quotes", False) for output in outputs)

    @property
    def allows_prose(self) -> bool:
        """Whether the model may answer in its own words, and be asked for the typed answer after.

        Where it has tools that act, a model that is denied its words would call one instead.
        """
        tools = self.callable_tools
        if self.options.prefill or all(tool.is_result for tool in tools):
            return False
        if self.must_call:
            return any(tool.is_result for tool in tools)
        return self.output is not None

    def followed_by(self, *messages: Message) -> "Request":
        """A further turn of the same conversation, in our own words."""
        added = (replace(message, added=True) for message in messages)
        return replace(self, prompt=(*self.messages, *added))

    def with_options(self, **options: Any) -> "Request":
        return replace(self, options=self.options.model_copy(update=options))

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

    def refuses(self, conflicts: Iterable["Conflict"]) -> bool:
        """Whether a reply with these conflicts must not reach the caller."""
        if self.options.on_conflict is None:
            return any(conflict.in_action or conflict.given for conflict in conflicts)
        return self.options.on_conflict in ("raise", "tell") and any(conflicts)

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def single_call(self) -> bool:
        return isinstance(self.tool_choice, Tool) or not self.parallel_calls


@stored
@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def as_dict(self) -> dict[str, Any]:
        """In OpenAI's form."""
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.total_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        }


@stored
@dataclass(frozen=True)
class Timings:
    forward_passes: int
    forced_tokens: int
    prompt_ms: float
    generation_ms: float


@stored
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
    # Whether it is in a call that would be run, and not in a typed result.
    in_action: bool = field(default=False, compare=False, repr=False)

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
    """The call is whole. Once the caller sees it, it has also been validated."""

    index: int
    call: ToolCall


Delta = TextDelta | ReasoningDelta | CallStart | ArgumentsDelta | CallEnd


@stored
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
    # For each JSON Pointer into `value`, if the request was `with_confidence`.
    confidences: dict[str, float] | None = None
    # For each call, `{"tool": 0.9, "arguments": {"/city": 0.8}}`.
    call_confidences: tuple[dict[str, Any], ...] = ()
    # What on_overflow="trim" left out: the counts `dropped_messages` and `shortened_results`.
    trimmed: dict[str, int] | None = None
    # With `max_tools`, the names of the tools that the model saw.
    shown_tools: tuple[str, ...] | None = None
    quotes: tuple[Citation, ...] = ()
    # The stop string that ended it.
    stop: str | None = None
    # The log-probability of each of the request's `candidates`.
    scores: tuple[float, ...] = ()
    # The model's own words, if they stand in place of the typed answer that was asked for.
    prose: str | None = None
    # In a stream: the events that the caller has seen, and those that wait for the strategy.
    shown: tuple[Delta | Logprob, ...] = field(default=(), compare=False, repr=False)
    held: tuple[Delta | Logprob, ...] = field(default=(), compare=False, repr=False)

    def after(self, first: "Reply") -> "Reply":
        """This reply in place of `first`, of which what was shown stays, and the work counts."""

        def shown(kind: type[TextDelta | ReasoningDelta]) -> str:
            return "".join(event.text for event in first.shown if isinstance(event, kind))

        scored = tuple(event for event in first.shown if isinstance(event, Logprob))
        written = first.usage.completion_tokens + self.usage.completion_tokens
        earlier, own = first.timings, self.timings
        return replace(
            self,
            text=shown(TextDelta) + self.text,
            reasoning=shown(ReasoningDelta) + self.reasoning,
            logprobs=None if self.logprobs is None else scored + self.logprobs,
            usage=replace(
                self.usage, completion_tokens=written, cached_tokens=first.usage.cached_tokens
            ),
            timings=Timings(
                earlier.forward_passes + own.forward_passes,
                own.forced_tokens,
                earlier.prompt_ms,
                earlier.generation_ms + own.prompt_ms + own.generation_ms,
            ),
            conflicts=first.conflicts + self.conflicts,
            shown=first.shown + self.shown,
        )

    def notes(self) -> dict[str, Any]:
        """What it says about its own values, as plain data. An empty note is left out."""
        notes = {
            "shortened": self.shortened,
            "conflicts": [conflict.as_dict() for conflict in self.conflicts],
            "confidences": list(self.call_confidences),
            "trimmed": self.trimmed,
            "quotes": [citation.as_dict() for citation in self.quotes],
            "shown_tools": list(self.shown_tools or ()),
        }
        return {name: note for name, note in notes.items() if note}


Event = Delta | Logprob | Reply
