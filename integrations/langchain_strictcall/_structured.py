"""The second half of `with_structured_output`: from a valid reply to its value."""

import dataclasses
import functools
import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.output_parsers import BaseTransformOutputParser
from langchain_core.outputs import Generation
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel

from langchain_strictcall._batching import Configs, WideSequence, with_concurrency
from langchain_strictcall._errors import standard_errors
from langchain_strictcall._failures import Failure, WithFailures
from strictcall import InvalidRequestError, InvalidResultError, exact_json
from strictcall.cancellation import on_thread
from strictcall.compat.partial import PartialJson
from strictcall.outputs.types import Output, as_output
from strictcall.schema import known_quotes

_Result = TypeVar("_Result")


def structured(
    model: Any, schema: Any, *, as_call: bool, include_raw: bool, window: int
) -> Runnable[Any, Any]:
    kind = RawAndParsed if include_raw else StructuredParser
    if include_raw:
        model = WithFailures(bound=model, model_name=model.model_name, window=window)
    return WideSequence(model, kind(output_type=schema, as_call=as_call), window=window)


def output_of(schema: Any) -> Output:
    if output := as_output(schema):
        return output
    raise InvalidRequestError("with_structured_output needs a schema, or method='json_mode'.")


class QuotingText(str):
    """A text model's reply is a bare string, which has no other place for its quotes."""

    quotes: Any = None


class StructuredParser(BaseTransformOutputParser[Any]):
    """Streams previews, then the validated value."""

    output_type: Any
    # Whether the value is the arguments of a tool call, or else the reply's text.
    as_call: bool

    @property
    def OutputType(self) -> Any:
        kind = self.output_type
        return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else Any

    @property
    def _type(self) -> str:
        return "strictcall"

    def parse(self, text: str) -> Any:
        with standard_errors():
            return output_of(self.output_type).load(text)

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        return self._read(getattr(result[0], "message", result[0].text))

    def invoke(
        self, input: str | BaseMessage, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return self._call_with_config(self._read, input, config, run_type="parser")

    async def ainvoke(
        self, input: str | BaseMessage, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await self._acall_with_config(self._async_read, input, config, run_type="parser")

    def batch(self, inputs: list[str | BaseMessage], config: Configs = None, **kwargs: Any) -> Any:
        # Only a validator can wait for anything, so threads would only contend.
        configs = config if self._validates else with_concurrency(config, len(inputs), 1)
        return super().batch(inputs, configs, **kwargs)  # type: ignore[arg-type]

    @property
    def _validates(self) -> bool:
        return bool(getattr(output_of(self.output_type), "checked_after", ()))

    async def _async_read(self, reply: str | BaseMessage) -> Any:
        return await self._off_the_loop(self._read, reply)

    def _read(self, reply: str | BaseMessage) -> Any:
        if not self.as_call and getattr(reply, "tool_calls", None):
            return None  # It called one of the `tools=`, and the answer is yet to come.
        with known_quotes(_quotes(reply)):
            return self.parse(_json_text(reply, self.as_call))

    def _stream(self) -> "_Stream":
        return _Stream(self)

    def _transform(self, input: Iterator[str | BaseMessage]) -> Iterator[Any]:
        stream = self._stream()
        for chunk in input:
            yield from stream.add(chunk)
        yield from stream.finish()

    async def _atransform(self, input: AsyncIterator[str | BaseMessage]) -> AsyncIterator[Any]:
        stream = self._stream()
        async for chunk in input:
            for value in await self._off_the_loop(stream.add, chunk):
                yield value
        for value in await self._off_the_loop(stream.finish):
            yield value

    async def _off_the_loop(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """On a thread, if the type has validators."""
        if self._validates:
            return await on_thread(functools.partial(work, *arguments))
        return work(*arguments)


class RawAndParsed(StructuredParser):
    """A reply that would not parse comes from the model as a `Failure`."""

    @property
    def OutputType(self) -> Any:
        return dict[str, Any]

    def _read(self, reply: str | BaseMessage | Failure) -> Any:
        if isinstance(reply, Failure):
            return {"raw": reply.raw, "parsed": None, "parsing_error": reply.error}
        return {"raw": reply, "parsed": super()._read(reply), "parsing_error": None}

    def _stream(self) -> "_Stream":
        return _StreamWithRaw(self)


def _json_text(reply: str | BaseMessage, as_call: bool) -> str:
    if isinstance(reply, str):
        return reply
    if as_call and isinstance(reply, AIMessageChunk):
        return "".join(part["args"] or "" for part in reply.tool_call_chunks)
    if as_call and isinstance(reply, AIMessage):
        return exact_json.dumps(reply.tool_calls[0]["args"])
    return reply.text


def _quotes(reply: str | BaseMessage) -> Any:
    if isinstance(reply, BaseMessage):
        return reply.response_metadata.get("quotes")
    return getattr(reply, "quotes", None)


class _Stream:
    def __init__(self, parser: StructuredParser) -> None:
        kind = parser.output_type
        self._parser = parser
        self._is_json = output_of(kind).json_schema is not None
        self._makes_instances = dataclasses.is_dataclass(kind) and isinstance(kind, type)
        self._makes_instances |= is_basemodel_subclass(kind)
        self._json = PartialJson()
        self._quotes: Any = None
        self._called = False
        self._last: list[Any] = []

    def add(self, chunk: str | BaseMessage) -> list[Any]:
        self._quotes = _quotes(chunk) or self._quotes
        self._called |= bool(getattr(chunk, "tool_calls", None)) and not self._parser.as_call
        if not self._json.add(_json_text(chunk, self._parser.as_call)) or not self._is_json:
            return []
        value = self._json.value
        if isinstance(value, dict) and not self._makes_instances:
            return self._if_new(value)
        if not isinstance(value, dict | list):
            return []
        # An instance is only ever a valid one, so previews start with its last required field.
        try:
            return self._if_new(self._parser.parse(json.dumps(value)))
        except InvalidResultError:
            return []

    def finish(self) -> list[Any]:
        if self._called:
            return []
        with known_quotes(self._quotes):
            value = self._parser.parse(self._json.text)
        # A preview compares equal where its quotes have no offsets, or a Decimal lost its scale.
        return [value] if self._quotes or repr([value]) != repr(self._last) else []

    def _if_new(self, value: Any) -> list[Any]:
        if [value] == self._last:
            return []
        self._last = [value]
        return [value]


class _StreamWithRaw(_Stream):
    _error: Exception | None = None

    def add(self, chunk: str | BaseMessage | Failure) -> list[Any]:
        if isinstance(chunk, Failure):
            self._error = chunk.error
            return [AddableDict(raw=self._rest(chunk.raw))]
        return [AddableDict(raw=chunk), *(AddableDict(parsed=it) for it in super().add(chunk))]

    def finish(self) -> list[Any]:
        values = [None] if self._called or self._error else super().finish()
        return [*(AddableDict(parsed=it) for it in values), AddableDict(parsing_error=self._error)]

    def _rest(self, raw: str | AIMessage) -> str | AIMessageChunk:
        """What the chunks so far lack of a reply that failed."""
        whole, seen = raw if isinstance(raw, str) else raw.text, self._json.text
        text = whole.removeprefix(seen) if whole.startswith(seen) else ""
        if isinstance(raw, str):
            return text
        return AIMessageChunk(
            content=text,
            response_metadata=raw.response_metadata,
            usage_metadata=raw.usage_metadata,
            chunk_position="last",
        )
