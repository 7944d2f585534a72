"""The text-completion model."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LLM, LangSmithParams, LanguageModelInput
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.runnables import Runnable
from pydantic import PrivateAttr

from langchain_strictcall._base import Generating, active_cache
from langchain_strictcall._errors import standard_errors
from langchain_strictcall._replies import (
    ChunkedTask,
    all_replies,
    async_all_replies,
    reply_info,
    total_usage,
)
from langchain_strictcall._structured import QuotingText, output_of, structured
from langchain_strictcall._tools import (
    call_keywords,
    describe_format,
    output_type,
    to_fields,
    truncation_of,
)
from strictcall import InvalidRequestError
from strictcall.cancellation import on_thread
from strictcall.compat.wrapper import shallow_copy
from strictcall.messages import Event, Reply, Request, TextDelta


class LlamaCpp(Generating, LLM):
    """Continues a raw prompt, with no chat template. It takes the arguments of `ChatLlamaCpp`."""

    _call_keywords: dict[str, Any] = PrivateAttr(default_factory=dict)

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)

    def with_structured_output(
        self,
        schema: Any,
        *,
        method: str = "json_schema",
        include_raw: bool = False,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Returns values of `schema`. The prompt is sent as it is, so it should name the fields."""
        with standard_errors():
            kind = output_type(schema)
            if method not in ("json_schema", "json_mode"):
                raise InvalidRequestError(f"method={method!r} needs ChatLlamaCpp.")
            output_of(kind)
            model = self.bind(response_format=describe_format(kind), echo=False, **kwargs)
            window = self._client.window
        return structured(model, kind, as_call=False, include_raw=include_raw, window=window)

    def generate(self, *args: Any, **kwargs: Any) -> LLMResult:
        """LangChain's method. A reply from its cache is validated before it is used."""
        return _quoting(super(LlamaCpp, self._keyed_by(kwargs)).generate(*args, **kwargs))

    async def agenerate(self, *args: Any, **kwargs: Any) -> LLMResult:
        """`generate`, without blocking the event loop."""
        await self._read_identity()
        return _quoting(await super(LlamaCpp, self._keyed_by(kwargs)).agenerate(*args, **kwargs))

    def _keyed_by(self, kwargs: dict[str, Any]) -> Self:
        """LangChain leaves a call's keywords out of an LLM's cache key, even a constraint."""
        given = call_keywords(kwargs)
        request = functools.partial(self._constraints, given)
        copy = shallow_copy(self._checking_cache(request, echoes=bool(self._echo(".", given))))
        copy._call_keywords = given  # noqa: SLF001
        return copy

    def _constraints(self, given: dict[str, Any]) -> Request:
        with standard_errors():
            fields = to_fields(given | {"echo": None})
            return self._client.request(
                ".", self._defaults(), fields, truncation_of(given, "value")
            )

    @property
    def _llm_type(self) -> str:
        return "strictcall"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        given = dict(self._call_keywords)
        echo = given.pop("echo", self.echo)
        # LangChain makes the cache's key from these too.
        is_cached = active_cache(self.cache) is not None
        params = self._cache_key(given) if is_cached else self._traced(given)
        # LangChain overwrites "stop" with the call's.
        return params | {"stop_sequences": params.pop("stop", None), "echo": echo}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self._tracing("llm", stop, kwargs)

    def _call(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> str:
        return self._generate([prompt], stop, run_manager, **kwargs).generations[0][0].text

    def _generate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        runs = [self._prepare(prompt, stop, kwargs) for prompt in prompts]
        return self._result(
            prompts, all_replies(runs, run_manager if self.streaming else None), kwargs
        )

    async def _agenerate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        runs = [
            await on_thread(functools.partial(self._prepare, prompt, stop, kwargs))
            for prompt in prompts
        ]
        whole = await async_all_replies(runs, run_manager if self.streaming else None)
        return self._result(prompts, whole, kwargs)

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        run = self._prepare(prompt, stop, kwargs)
        if echo := self._echo(prompt, kwargs):
            yield GenerationChunk(text=echo)
        with contextlib.closing(run.chunks()) as chunks:
            for chunk in chunks:
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    async def _astream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[GenerationChunk]:
        run = await on_thread(functools.partial(self._prepare, prompt, stop, kwargs))
        if echo := self._echo(prompt, kwargs):
            yield GenerationChunk(text=echo)
        async with contextlib.aclosing(run.async_chunks()) as chunks:
            async for chunk in chunks:
                if run_manager:
                    await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    def _defaults(self) -> dict[str, Any]:
        return {name: value for name, value in super()._defaults().items() if name != "echo"}

    def _prepare(
        self, prompt: str, stop: list[str] | None, given: dict[str, Any]
    ) -> ChunkedTask[GenerationChunk]:
        with standard_errors():
            fields = to_fields(given | {"stop": stop, "echo": None})
            task = self._client.task(
                prompt, self._defaults(), fields, truncation_of(given, "value")
            )
        return ChunkedTask(task, self._chunk)

    def _echo(self, prompt: str, given: dict[str, Any]) -> str:
        return prompt if given.get("echo", self.model_kwargs.get("echo", self.echo)) else ""

    def _chunk(self, event: Event) -> GenerationChunk | None:
        if isinstance(event, Reply):
            last = GenerationChunk(text="", generation_info=reply_info(event, self.model_name))
            _attach_quotes(last)
            return last
        return GenerationChunk(text=event.text) if isinstance(event, TextDelta) else None

    def _result(self, prompts: list[str], whole: list[Reply], given: dict[str, Any]) -> LLMResult:
        infos = [reply_info(reply, self.model_name) for reply in whole]
        return LLMResult(
            generations=[
                [Generation(text=self._echo(prompt, given) + reply.text, generation_info=info)]
                for prompt, reply, info in zip(prompts, whole, infos, strict=True)
            ],
            llm_output=total_usage(infos, self.model_name),
        )


def _quoting(result: LLMResult) -> LLMResult:
    for (generation,) in result.generations:
        _attach_quotes(generation)
    return result


def _attach_quotes(generation: Generation) -> None:
    if quotes := (generation.generation_info or {}).get("quotes"):
        generation.text = text = QuotingText(generation.text)
        text.quotes = quotes
