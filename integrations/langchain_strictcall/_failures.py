"""With `include_raw=True`, a reply that gives no value is a result, and not an exception."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSerializable
from pydantic import ConfigDict

from langchain_strictcall._batching import Configs, with_concurrency
from langchain_strictcall._replies import Writer
from strictcall import ConflictError, GenerationError, InvalidResultError, TruncatedError

_NO_VALUE = (ConflictError, InvalidResultError, TruncatedError)


@dataclasses.dataclass(frozen=True)
class Failure:
    raw: AIMessage | str
    error: GenerationError


class WithFailures(RunnableSerializable[Any, Any]):
    """A model whose last output is a `Failure` where it would have raised for its reply."""

    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())

    bound: Runnable[Any, Any]
    model_name: str
    window: int

    @property
    def InputType(self) -> Any:
        return self.bound.InputType

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        try:
            return self.bound.invoke(input, config, **kwargs)
        except _NO_VALUE as error:
            return self._failure(error)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        try:
            return await self.bound.ainvoke(input, config, **kwargs)
        except _NO_VALUE as error:
            return self._failure(error)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        try:
            yield from self.bound.stream(input, config, **kwargs)
        except _NO_VALUE as error:
            yield self._failure(error)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        stream: Any = self.bound.astream(input, config, **kwargs)
        try:
            async with contextlib.aclosing(stream):
                async for chunk in stream:
                    yield chunk
        except _NO_VALUE as error:
            yield self._failure(error)

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        return super().batch(inputs, with_concurrency(config, len(inputs), self.window), **kwargs)

    async def abatch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        configs = with_concurrency(config, len(inputs), self.window)
        return await super().abatch(inputs, configs, **kwargs)

    def _failure(self, error: GenerationError) -> Failure:
        reply = error.partial
        if self.bound.OutputType is str:
            return Failure(reply.text if reply else "", error)
        if reply is None:
            return Failure(AIMessage(""), error)
        writer = Writer(self.model_name, "tools", with_parsed=False, with_blocks=False)
        (made,) = writer.result(dataclasses.replace(reply, tool_calls=())).generations
        assert isinstance(made.message, AIMessage)
        made.message.response_metadata = made.generation_info or {}
        return Failure(made.message, error)
