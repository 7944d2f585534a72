"""The function-calling LLM."""

import contextlib
import functools
import json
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
    ToolCallBlock,
)
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.tools import BaseTool

from llama_index.llms.strictcall._messages import output_class, output_classes, to_tool
from llama_index.llms.strictcall._responses import Stream, to_completion, whole_response
from llama_index.llms.strictcall._retrieved import retrieved_nodes
from llama_index.llms.strictcall._settings import Configured
from llama_index.llms.strictcall._structured import StructuredPrediction
from strictcall import InvalidResultError
from strictcall.cancellation import on_thread
from strictcall.compat.arguments import Arguments
from strictcall.driver import Task
from strictcall.messages import Reply, TruncationPolicy
from strictcall.tools import bound_tool, converted_together


class _PredictedMessages(list[ChatMessage]):
    """Marks a call from `predict` or `stream`, whose bare text cannot say that it was cut off."""


class _PredictedPrompt(str):
    """The same, for a model that is not asked with messages."""


class LlamaCPP(Configured, StructuredPrediction):
    """A local GGUF model whose tool calls and structured output are valid for their schemas.

    It takes the arguments of `llama_index.llms.llama_cpp.LlamaCPP`, `Ollama` and `OpenAI`. The
    keywords of a call are request settings, which override this object's.
    """

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex stores this class."""
        return "strictcall_llm"

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """The next message of a conversation."""
        return self._respond(self._task(messages, kwargs), kwargs)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        """Each response holds the message so far. Closing the stream stops the work."""
        return self._stream(self._task(messages, kwargs), kwargs)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """`chat`, without blocking the event loop."""
        return await self._async_respond(await self._async_task(messages, kwargs), kwargs)

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        """`stream_chat`, without blocking the event loop."""
        return self._async_stream(await self._async_task(messages, kwargs), kwargs)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        """The reply to `prompt` as a user's message or, if it is `formatted`, its continuation."""
        return to_completion(self._respond(self._task(prompt, kwargs, formatted), kwargs))

    @llm_completion_callback()
    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        """Each response holds the text so far. Closing the stream stops the work."""
        task = self._task(prompt, kwargs, formatted)
        return (to_completion(response) for response in self._stream(task, kwargs))

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        """`complete`, without blocking the event loop."""
        task = await self._async_task(prompt, kwargs, formatted)
        return to_completion(await self._async_respond(task, kwargs))

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        """`stream_complete`, without blocking the event loop."""
        task = await self._async_task(prompt, kwargs, formatted)
        return (to_completion(response) async for response in self._async_stream(task, kwargs))

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        """The calls of a response. Without any, it raises unless told not to."""
        calls = [block for block in response.message.blocks if isinstance(block, ToolCallBlock)]
        if error_on_no_tool_call and not calls:
            raise NoToolCallError("The reply has no tool call. Pass tool_required=True for one.")
        return [
            ToolSelection(
                tool_id=call.tool_call_id or "",
                tool_name=call.tool_name,
                tool_kwargs=json.loads(given)
                if isinstance(given := call.tool_kwargs, str)
                else given,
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
        messages = [*(chat_history or []), *([asked] if asked else [])]
        # A streaming program forgets to pass tool_required. An agent must be able to end.
        has_result = bool(messages) and messages[-1].role == "tool"
        is_program = len(tools) == 1 and output_class(tools[0]) and not has_result
        required = "required" if tool_required or is_program else None
        return {
            "parallel_tool_calls": allow_parallel_tool_calls,
            **kwargs,
            "messages": messages,
            "tools": converted_together(lambda it: bound_tool(it, to_tool(it)), tools),
            "tool_choice": required if kwargs.get("tool_choice") is None else kwargs["tool_choice"],
        }

    def _get_messages(self, prompt: BasePromptTemplate, **prompt_args: Any) -> list[ChatMessage]:
        return _PredictedMessages(super()._get_messages(prompt, **prompt_args))

    def _get_prompt(self, prompt: BasePromptTemplate, **prompt_args: Any) -> str:
        return _PredictedPrompt(super()._get_prompt(prompt, **prompt_args))

    def _task(
        self, asked: str | Sequence[ChatMessage], given: Arguments, formatted: bool = False
    ) -> Task[Reply]:
        if isinstance(asked, str):
            prompt = self._completion_prompt(str(asked), formatted)
        else:
            prompt = self._chat_prompt(asked, given)
        fields = dict(given)
        if isinstance(fields.get("tools"), list | tuple):
            fields["tools"] = converted_together(to_tool, fields["tools"])
        is_bare = isinstance(asked, _PredictedMessages | _PredictedPrompt)
        truncation: TruncationPolicy = "value" if is_bare else "reply"
        return self._client.task(prompt, self._defaults(), fields, truncation, retrieved_nodes())

    async def _async_task(
        self, asked: str | Sequence[ChatMessage], given: Arguments, formatted: bool = False
    ) -> Task[Reply]:
        return await on_thread(functools.partial(self._task, asked, given, formatted))

    def _respond(self, task: Task[Reply], given: Arguments) -> ChatResponse:
        outputs = output_classes(given.get("tools"))
        return whole_response(task.run(), self._client.runtime.name, outputs, task.request.tools)

    async def _async_respond(self, task: Task[Reply], given: Arguments) -> ChatResponse:
        outputs = output_classes(given.get("tools"))
        reply = await task.arun()
        respond = functools.partial(
            whole_response, reply, self._client.runtime.name, outputs, task.request.tools
        )
        # A program's class may have validators.
        return await on_thread(respond) if outputs else respond()

    def _stream(self, task: Task[Reply], given: Arguments) -> ChatResponseGen:
        stream = Stream(
            self._client.runtime.name, output_classes(given.get("tools")), task.request.tools
        )
        return task.stream(lambda event: filter(None, [stream.add(event)]))

    async def _async_stream(self, task: Task[Reply], given: Arguments) -> ChatResponseAsyncGen:
        outputs = output_classes(given.get("tools"))
        stream = Stream(self._client.runtime.name, outputs, task.request.tools)
        async with contextlib.aclosing(task.astream(lambda event: [event])) as events:
            async for event in events:
                add = functools.partial(stream.add, event)
                if response := await on_thread(add) if outputs else add():
                    yield response


class NoToolCallError(InvalidResultError, ValueError):
    """A `ValueError`, as LlamaIndex's own classes raise here."""
