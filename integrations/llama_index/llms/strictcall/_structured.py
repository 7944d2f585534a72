"""Structured prediction, with the schema as the constraint on the reply itself.

LlamaIndex's own way sends it as a tool, which takes a longer prompt and is not forced in streams.
"""

import contextlib
from collections.abc import AsyncGenerator, Generator
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.instrumentation.events.llm import (
    LLMStructuredPredictEndEvent,
    LLMStructuredPredictInProgressEvent,
    LLMStructuredPredictStartEvent,
)
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.types import Model
from llama_index_instrumentation import get_dispatcher
from pydantic import BaseModel

from llama_index.llms.strictcall._programs import flexible_model
from strictcall.cancellation import on_thread
from strictcall.compat.partial import PartialJson
from strictcall.schema import known_quotes, schema_of

Keywords = dict[str, Any]

dispatcher = get_dispatcher(__name__)
# LlamaIndex's programs drop these too, having decided them.
_TOOL_KEYWORDS = ("allow_parallel_tool_calls", "tool_choice", "tool_required")
# As keywords they would fill the prompt's variables, and be dropped if it has no such one.
_CALL_KEYWORDS = ("on_conflict", "sources", "examples", "example_ranker")


class StructuredPrediction(FunctionCallingLLM):
    @dispatcher.span
    def structured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: Keywords | None = None,
        **prompt_args: Any,
    ) -> Model:
        """A valid instance of `output_cls`.

        Args:
            output_cls: A Pydantic model. Its validators are enforced too.
            prompt: The prompt's template.
            llm_kwargs: Request settings for this call.
            **prompt_args: The template's variables, and `sources`, `on_conflict`, `examples` or
                `example_ranker`.
        """
        messages, keywords = self._begin(output_cls, prompt, llm_kwargs, prompt_args)
        result: Model = _finish(output_cls, self.chat(messages, **keywords))
        return result

    @dispatcher.span
    async def astructured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: Keywords | None = None,
        **prompt_args: Any,
    ) -> Model:
        """`structured_predict`, without blocking the event loop."""
        messages, keywords = self._begin(output_cls, prompt, llm_kwargs, prompt_args)
        response = await self.achat(messages, **keywords)
        result: Model = await on_thread(lambda: _finish(output_cls, response))
        return result

    @dispatcher.span
    def stream_structured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: Keywords | None = None,
        **prompt_args: Any,
    ) -> Generator[Any]:
        """Yields previews whose missing fields are None, then an instance of `output_cls`."""
        messages, keywords = self._begin(output_cls, prompt, llm_kwargs, prompt_args)
        previews = _Previews(output_cls)
        with contextlib.closing(self.stream_chat(messages, **keywords)) as responses:
            for response in responses:
                yield from previews.add(response)
        yield _finish(output_cls, response)

    @dispatcher.span
    async def astream_structured_predict(
        self,
        output_cls: type[Model],
        prompt: BasePromptTemplate,
        llm_kwargs: Keywords | None = None,
        **prompt_args: Any,
    ) -> AsyncGenerator[Any]:
        """`stream_structured_predict`, without blocking the event loop."""

        async def results() -> AsyncGenerator[Any]:
            messages, keywords = self._begin(output_cls, prompt, llm_kwargs, prompt_args)
            previews = _Previews(output_cls)
            async with contextlib.aclosing(await self.astream_chat(messages, **keywords)) as stream:
                async for response in stream:
                    for preview in previews.add(response):
                        yield preview
            yield await on_thread(lambda: _finish(output_cls, response))

        return results()

    def _begin(
        self,
        output_cls: type[BaseModel],
        prompt: BasePromptTemplate,
        llm_kwargs: Keywords | None,
        prompt_args: Keywords,
    ) -> tuple[list[ChatMessage], Keywords]:
        dispatcher.event(
            LLMStructuredPredictStartEvent(
                output_cls=output_cls, template=prompt, template_args=prompt_args
            )
        )
        messages = self._extend_messages(prompt.format_messages(llm=self, **prompt_args))
        given = {name: it for name, it in (llm_kwargs or {}).items() if name not in _TOOL_KEYWORDS}
        unused = prompt_args.keys() - {*prompt.template_vars, *(prompt.template_var_mappings or ())}
        if not prompt.function_mappings:
            given |= {name: prompt_args[name] for name in _CALL_KEYWORDS if name in unused}
        return messages, given | {"response_format": output_cls}


def _finish(output_cls: type[BaseModel], response: ChatResponse) -> Any:
    with known_quotes(response.additional_kwargs.get("quotes")):
        result = schema_of(output_cls).load(response.message.content or "")
    dispatcher.event(LLMStructuredPredictEndEvent(output=result))
    return result


class _Previews:
    def __init__(self, output_cls: type[BaseModel]) -> None:
        self._flexible = flexible_model(output_cls)
        self._json = PartialJson()

    def add(self, response: ChatResponse) -> Generator[BaseModel]:
        if self._json.add(response.delta or "") and isinstance(self._json.value, dict):
            preview = self._flexible.model_validate(self._json.value)
            dispatcher.event(LLMStructuredPredictInProgressEvent(output=preview))
            yield preview
