"""A generated value, with what is known about how it came to be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from strictcall._pickles import stored
from strictcall.messages import Conflict, Logprob, Reply, Timings, Usage

T_co = TypeVar("T_co", covariant=True, default=Any)


@stored
@dataclass(frozen=True)
class Field:
    """What is known about one part of a value."""

    confidence: float
    """From 0 to 1: how likely the model itself found what stands there."""
    start: int | None = None
    """With `per="document"`, the offset at which the document spells the value, if it does."""
    end: int | None = None
    """The offset after that."""
    page: int | None = None
    """The page of `start`, from 1. None where the document has no pages."""


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T_co]):
    """What `Generator.result` returns, and what `extract` gives for each item."""

    value: T_co
    """The validated value: what a plain call returns."""
    text: str
    """The text that the value was read from."""
    usage: Usage
    """`prompt_tokens`, `completion_tokens`, `cached_tokens` and `reasoning_tokens`."""
    timings: Timings
    """`forward_passes`, `forced_tokens`, `prompt_ms` and `generation_ms`."""
    shortened: bool = False
    """Whether `on_length="close"` ended the value early, so that it may hold placeholders."""
    conflicts: tuple[Conflict, ...] = ()
    """The places where the model wanted another value than the schema allowed."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    """Each part of a JSON value, by its JSON Pointer, such as "/total". A server gives none."""
    logprobs: tuple[Logprob, ...] | None = None
    """With `logprobs=True`, each token's `piece`, `logprob` and `alternatives`."""
    source: int | None = None
    """From `extract`, the position of the document in which the item was found."""


def result_of(reply: Reply, *, constrained: bool) -> Result[Any]:
    has_value = constrained and reply.finish_reason != "length"
    return Result(
        value=reply.value if has_value else reply.text,
        text=reply.text,
        usage=reply.usage,
        timings=reply.timings,
        shortened=reply.shortened,
        conflicts=reply.conflicts,
        fields=fields_of(reply.confidences or {}),
        logprobs=reply.logprobs,
    )


def fields_of(confidences: Mapping[str, float]) -> dict[str, Field]:
    return {path: Field(confidence) for path, confidence in confidences.items()}
