"""The function-calling LLM."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
    ToolCallBlock,
)
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.tools import BaseTool
from pydantic import Field, PrivateAttr

from llama_index.llms.strictcall._messages import Responses, to_completion, to_openai
from strictcall import InvalidResultError, Model
from strictcall.openai.history import parse_messages
from strictcall.openai.tools import make_tool
from strictcall.turn import waiting
from strictcall.turn.turn import Turn


class LlamaCPP(FunctionCallingLLM):
    """A local GGUF model whose tool calls and structured output are valid for their schemas."""

    model_path: str
    temperature: float = 0.1
    max_new_tokens: int | None = None
    generate_kwargs: dict[str, Any] = Field(default_factory=dict)
    model_kwargs: dict[str, Any] = Field(default_factory=dict)

    _model: Model = PrivateAttr()

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._model = Model(self.model_path, **self.model_kwargs)

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            context_window=self._model.n_ctx(),
            num_output=self.max_new_tokens or -1,
            model_name=self._model._name,
            is_chat_model=True,
            is_function_calling_model=True,
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return deque(self._responses(messages, kwargs), maxlen=1)[0]

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._responses(messages, kwargs)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return [response async for response in self._async_responses(messages, kwargs)][-1]

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        return self._async_responses(messages, kwargs)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return to_completion(deque(self._responses(_ask(prompt, formatted), kwargs), maxlen=1)[0])

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        return (to_completion(part) for part in self._responses(_ask(prompt, formatted), kwargs))

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        parts = self._async_responses(_ask(prompt, formatted), kwargs)
        return to_completion([part async for part in parts][-1])

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        parts = self._async_responses(_ask(prompt, formatted), kwargs)
        return (to_completion(part) async for part in parts)

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = [block for block in response.message.blocks if isinstance(block, ToolCallBlock)]
        if error_on_no_tool_call and not calls:
            raise InvalidResultError("The reply has no tool call. Pass tool_required=True.")
        return [
            ToolSelection(
                tool_id=call.tool_call_id or "",
                tool_name=call.tool_name,
                tool_kwargs=json.loads(str(call.tool_kwargs)),
            )
            for call in calls
        ]

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        asked = ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg
        described = (tool.metadata for tool in tools)
        return {
            **kwargs,
            "messages": [*(chat_history or []), *([asked] if asked else [])],
            "tools": [make_tool(it.name, it.description, it.fn_schema) for it in described],
            "tool_choice": kwargs.get("tool_choice") or ("required" if tool_required else None),
            "parallel_tool_calls": allow_parallel_tool_calls,
        }

    def _responses(
        self, prompt: Sequence[ChatMessage] | str, kwargs: dict[str, Any]
    ) -> ChatResponseGen:
        responses = Responses()
        with contextlib.closing(waiting.events(self._turn(prompt, kwargs))) as events:
            yield from filter(None, map(responses.add, events))

    async def _async_responses(
        self, prompt: Sequence[ChatMessage] | str, kwargs: dict[str, Any]
    ) -> ChatResponseAsyncGen:
        responses, turn = Responses(), await asyncio.to_thread(self._turn, prompt, kwargs)
        async with contextlib.aclosing(waiting.async_events(turn)) as events:
            async for event in events:
                if response := responses.add(event):
                    yield response

    def _turn(self, prompt: Sequence[ChatMessage] | str, kwargs: dict[str, Any]) -> Turn:
        defaults = {"temperature": self.temperature, "max_tokens": self.max_new_tokens}
        parsed = prompt if isinstance(prompt, str) else parse_messages(list(map(to_openai, prompt)))
        fields = {**defaults, **self.generate_kwargs, **kwargs}
        return self._model._turn(self._model._request(parsed, fields))


def _ask(prompt: str, formatted: bool) -> Sequence[ChatMessage] | str:
    return prompt if formatted else [ChatMessage(prompt)]
