"""The chat model."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import Field, PrivateAttr, model_validator

from langchain_strictcall._messages import to_chunk, to_openai
from langchain_strictcall._tools import to_tool
from strictcall import Model
from strictcall.grammar.schema import schema_of
from strictcall.messages import Options
from strictcall.openai.history import parse_messages
from strictcall.openai.tools import parse_tool_choice
from strictcall.turn import waiting
from strictcall.turn.turn import Turn


class ChatLlamaCpp(BaseChatModel):
    """A local GGUF model whose tool calls and structured output are valid for their schemas."""

    model_path: str | Path
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for `strictcall.Model`. They may also be given directly."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Defaults for each request, such as `temperature`. They may also be given directly."""

    _model: Model = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _sort_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        values = {name: value for name, value in given.items() if name in cls.model_fields}
        for name in given.keys() - values.keys():
            group = "options" if name in Options.model_fields else "model_kwargs"
            values[group] = {**values.get(group, {}), name: given[name]}
        return values

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._model = Model(self.model_path, **self.model_kwargs)

    @property
    def _llm_type(self) -> str:
        return "strictcall"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_path": str(self.model_path), **self.model_kwargs, **self.options}

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        parsed = tuple(map(to_tool, tools))
        parse_tool_choice(tool_choice, parsed)
        return self.bind(tools=parsed, tool_choice=tool_choice, **kwargs)

    def with_structured_output(  # type: ignore[override]
        self, schema: Any
    ) -> Runnable[LanguageModelInput, Any]:
        output = schema_of(schema)
        parser: Runnable[AIMessage, Any] = RunnableLambda(lambda reply: output.load(reply.text))
        return self.bind(response_format=output) | parser

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with contextlib.closing(waiting.events(self._turn(messages, stop, kwargs))) as events:
            for event in events:
                if chunk := to_chunk(event, self._model._name):
                    yield ChatGenerationChunk(message=chunk)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        turn = await asyncio.to_thread(self._turn, messages, stop, kwargs)
        async with contextlib.aclosing(waiting.async_events(turn)) as events:
            async for event in events:
                if chunk := to_chunk(event, self._model._name):
                    yield ChatGenerationChunk(message=chunk)

    def _turn(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> Turn:
        fields = {**self.options, **kwargs, **({} if stop is None else {"stop": stop})}
        return self._model._turn(self._model._request(parse_messages(to_openai(messages)), fields))
