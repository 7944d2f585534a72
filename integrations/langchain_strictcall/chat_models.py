"""The chat model."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Literal, cast, get_args

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langchain_core.utils.function_calling import convert_to_json_schema

from langchain_strictcall import _multi_functions
from langchain_strictcall._agents import response_classes
from langchain_strictcall._base import Generating
from langchain_strictcall._batching import Configs, with_concurrency
from langchain_strictcall._decimals import ExactDecimals
from langchain_strictcall._errors import standard_errors
from langchain_strictcall._messages import to_openai, without_linked_images
from langchain_strictcall._replies import CallStyle, ChunkedTask, Writer, place_quotes, total_usage
from langchain_strictcall._retrieved import retrieved_sources, watch_retrievers
from langchain_strictcall._structured import output_of, structured
from langchain_strictcall._tools import (
    AgentFormat,
    OutputTool,
    asks_for_quotes,
    call_keywords,
    describe_format,
    describe_tools,
    output_type,
    schema_name,
    to_fields,
    to_tool,
    truncation_of,
    with_classes,
)
from strictcall import InvalidRequestError, TemplateError
from strictcall.cancellation import on_thread
from strictcall.examples import with_examples_read
from strictcall.messages import Reply, Request
from strictcall.strategies.examples import prepare_examples
from strictcall.tools import parse_tool_choice, parse_tools

Method = Literal["json_schema", "function_calling", "json_mode"]


class _ModelProfile(dict[str, Any]):
    """A profile that was read from a model, and so is not carried over to another."""


class ChatLlamaCpp(Generating, BaseChatModel):
    """A local GGUF model whose tool calls and structured output are valid for their schemas.

    It takes the arguments of `strictcall.Model`, any request setting as a default for each call,
    and the arguments of `ChatOllama`, `ChatOpenAI` and `langchain_community`'s class.
    """

    def __init__(self, **arguments: Any) -> None:
        if isinstance(arguments.get("profile"), _ModelProfile):
            del arguments["profile"]
        super().__init__(**arguments)

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Returns a runnable whose replies may call `tools`, with arguments that are valid.

        Args:
            tools: LangChain's tools, functions, classes, or OpenAI's, Anthropic's or MCP's dicts.
            tool_choice: "auto", "none", "any", "required", a bool, a name or OpenAI's dict.
            **kwargs: Request settings, such as `parallel_tool_calls` or `on_conflict`. In
                `examples`, an answer is a call, a list of calls or a text.
        """
        with standard_errors():
            tools, kwargs = with_classes(tools, kwargs, response_classes())
            described = describe_tools(tools)
            parse_tool_choice(tool_choice, parse_tools(list(map(to_tool, described))))
        chosen = {} if tool_choice is None else {"tool_choice": tool_choice}
        bound = self.bind(tools=described, **chosen, **kwargs)
        return cast("Runnable[LanguageModelInput, AIMessage]", bound)

    def bind(self, **kwargs: Any) -> Any:
        """LangChain's method. `examples` are read once, and a bad one raises here."""
        if kwargs.get("examples") is not None:
            with standard_errors():
                kwargs = with_examples_read(kwargs)
                prepare_examples(self._constraints(kwargs))
        return super().bind(**kwargs)

    def with_structured_output(
        self,
        schema: Any = None,
        *,
        method: Method = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Returns values of `schema`: a class, a JSON Schema or any other strictcall output type.

        Every method enforces the schema, whatever `strict` is. With `tools`, the model may call
        one instead of answering: `raw` then holds the call, and `parsed` is None. `examples`
        are pairs of an input and its answer.
        """
        if schema is None and method == "json_mode":
            schema = {"title": "answer", "type": "object"}
        with standard_errors():
            kind, as_call = output_type(schema), method == "function_calling"
            if method not in get_args(Method):
                raise InvalidRequestError(f"method is one of {get_args(Method)}, not {method!r}.")
            if tools and (as_call or not include_raw):
                raise InvalidRequestError("tools= needs method='json_schema' and include_raw=True.")
            json_schema = output_of(kind).json_schema
            if as_call and json_schema is None:
                raise InvalidRequestError("method='function_calling' needs a JSON object's schema.")
            if json_schema is not None:
                titled = {"title": schema_name(kind), **json_schema}
                kwargs["ls_structured_output_format"] = {
                    "kwargs": {"method": method, "strict": strict},
                    "schema": _traced_schema(schema, titled),
                }
            if as_call:
                tool = OutputTool(kind)
                model = self.bind_tools([tool], tool_choice={"name": tool.name}, **kwargs)
            else:
                kwargs["response_format"] = describe_format(kind)
                model = self.bind_tools(tools, **kwargs) if tools else self.bind(**kwargs)
            if getattr(output_of(kind), "has_quotes", False):
                watch_retrievers()
            window = self._client.window
        return structured(model, kind, as_call=as_call, include_raw=include_raw, window=window)

    def get_num_tokens_from_messages(
        self,
        messages: list[BaseMessage],
        tools: Sequence[Any] | None = None,
        *,
        allow_fetching_images: bool = True,
    ) -> int:
        """The length of the prompt, with the chat template and the tools.

        No image is ever fetched, whatever `allow_fetching_images` says. If it is False, one that
        is given by its URL counts for nothing, as in `ChatOpenAI`.
        """
        if not messages:
            return 0
        with standard_errors(), self._client.using():
            turns = to_openai(messages)
            if not allow_fetching_images:
                turns = list(map(without_linked_images, turns))
            given = to_fields({"tools": tools})
            request = self._client.request(turns, self._defaults(), given)
            try:
                return len(self._client.runtime.prompt(request))
            except TemplateError:
                # trim_messages counts fragments of a conversation, which strict templates refuse.
                return super().get_num_tokens_from_messages(messages)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """One reply. Keywords are request settings, which override this object's."""
        config = _with_callbacks(config, kwargs)
        return super().invoke(input, config, **self._citing(input, config, kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """`invoke`, without blocking the event loop. Cancelling it stops the work."""
        config = _with_callbacks(config, kwargs)
        return await super().ainvoke(input, config, **self._citing(input, config, kwargs))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """One reply, in chunks. Closing the stream stops the work."""
        return super().stream(input, config, **self._citing(input, config, kwargs))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """`stream`, without blocking the event loop."""
        return super().astream(input, config, **self._citing(input, config, kwargs))

    def batch(
        self, inputs: list[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> list[AIMessage]:
        """Replies in order. Unless `max_concurrency` says otherwise, every pass is kept full."""
        return super().batch(inputs, self._wide(config, inputs), **kwargs)

    async def abatch(
        self, inputs: list[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> list[AIMessage]:
        """`batch`, without blocking the event loop."""
        return await super().abatch(inputs, self._wide(config, inputs), **kwargs)

    def batch_as_completed(
        self, inputs: Sequence[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> Iterator[tuple[int, Any]]:
        """`batch`, as pairs of an index and its reply, in the order in which they end."""
        return super().batch_as_completed(inputs, self._wide(config, inputs), **kwargs)

    def abatch_as_completed(
        self, inputs: Sequence[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> AsyncIterator[tuple[int, Any]]:
        """`batch_as_completed`, without blocking the event loop."""
        return super().abatch_as_completed(inputs, self._wide(config, inputs), **kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> LLMResult:
        """LangChain's method. A reply from its cache is validated before it is used."""
        runner = self._checking_cache(functools.partial(self._constraints, kwargs))
        return place_quotes(super(ChatLlamaCpp, runner).generate(*args, **kwargs))

    async def agenerate(self, *args: Any, **kwargs: Any) -> LLMResult:
        """`generate`, without blocking the event loop."""
        await self._read_identity()
        runner = self._checking_cache(functools.partial(self._constraints, kwargs))
        return place_quotes(await super(ChatLlamaCpp, runner).agenerate(*args, **kwargs))

    def _citing(
        self, input: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """A call's keywords. A result's quotes come from what its chain has retrieved, if any."""
        if not asks_for_quotes(kwargs) or (self._defaults() | kwargs).get("sources") is not None:
            return kwargs
        prompt = "\n".join(it.text for it in self._convert_input(input).to_messages())
        sources = retrieved_sources(prompt, config)
        return kwargs | {"sources": sources} if sources else kwargs

    def _wide(self, config: Configs, inputs: Sequence[Any]) -> list[RunnableConfig]:
        with standard_errors():
            return with_concurrency(config, len(inputs), self._client.window)

    def _opened(self) -> None:
        super()._opened()
        model = self._client.load()
        if self.profile is None or isinstance(self.profile, _ModelProfile):
            vars(self)["profile"] = _ModelProfile(
                max_input_tokens=model.n_ctx(),
                reasoning_output=model.dialect.reasoning is not None,
                text_inputs=True,
                text_outputs=True,
                image_inputs=self._client.sees_images,
                image_tool_message=self._client.sees_images,
                image_url_inputs=False,
                pdf_inputs=True,
                audio_inputs=False,
                video_inputs=False,
                structured_output=True,
                tool_calling=True,
                tool_choice=True,
                tool_call_streaming=True,
            )

    @property
    def _llm_type(self) -> str:
        return "strictcall"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self._traced({})

    def _get_invocation_params(
        self, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        # LangChain's own swaps the process's warning filters, which concurrent calls would garble.
        return {**self._identifying_params, "_type": self._llm_type, "stop": stop, **kwargs}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self._tracing("chat", stop, kwargs)

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        return str(sorted(self._cache_key(kwargs | {"stop": stop}).items()))

    def _combine_llm_outputs(self, llm_outputs: list[dict[str, Any] | None], /) -> dict[str, Any]:
        return total_usage([output for output in llm_outputs if output], self.model_name)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        run, result = self._prepare(messages, stop, kwargs)
        return result(run.reply(run_manager if self.streaming else None))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        run, result = await on_thread(functools.partial(self._prepare, messages, stop, kwargs))
        return result(await run.async_reply(run_manager if self.streaming else None))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        yield from self._prepare(messages, stop, kwargs)[0].chunks()

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        run, _ = await on_thread(functools.partial(self._prepare, messages, stop, kwargs))
        async with contextlib.aclosing(run.async_chunks()) as chunks:
            async for chunk in chunks:
                yield chunk

    def _prepare(
        self, messages: list[BaseMessage], stop: list[str] | None, given: dict[str, Any]
    ) -> tuple[ChunkedTask[ChatGenerationChunk], Callable[[Reply], ChatResult]]:
        with standard_errors():
            turns, fields = to_openai(messages), given | {"stop": stop}
            style: CallStyle = "function" if given.get("functions") else "tools"
            if style == "function" and (unpacked := _multi_functions.unpack_fields(fields)):
                turns, fields = _multi_functions.unpack_history(turns), unpacked
                style = "multi_functions"
            truncation = truncation_of(given, "reply")
            task = self._client.task(turns, self._defaults(), to_fields(fields), truncation)
        with_parsed = isinstance(given.get("response_format"), type)
        writer = Writer(self.model_name, style, with_parsed, self.output_version == "v1")
        for_agent = isinstance(given.get("response_format"), AgentFormat)
        outputs = [task.request.output, *(tool.schema for tool in task.request.tools)]
        if not any(getattr(output, "has_decimals", False) for output in outputs):
            return ChunkedTask(task, writer.chunk), writer.result
        exact = ExactDecimals(task.request, in_answer=for_agent)
        run = ChunkedTask(task, writer.chunk, exact.events)
        return run, lambda reply: writer.result(exact.reply(reply))

    def _constraints(self, kwargs: dict[str, Any]) -> Request:
        """The request of a call to `generate`, but for its messages."""
        given = call_keywords(kwargs)
        with standard_errors():
            fields = to_fields(_multi_functions.unpack_fields(given) or given)
            truncation = truncation_of(given, "reply")
            return self._client.request([{"role": "user"}], self._defaults(), fields, truncation)


def _traced_schema(schema: Any, titled: dict[str, Any]) -> Any:
    """LangChain would otherwise convert a class again at each call."""
    if isinstance(schema, type) and hasattr(schema, "__annotations__"):
        with contextlib.suppress(ValueError):
            return convert_to_json_schema(schema)
    return titled


def _with_callbacks(config: RunnableConfig | None, kwargs: dict[str, Any]) -> RunnableConfig | None:
    """Takes out the `callbacks=` keyword of the legacy function agents, which core refuses."""
    callbacks = kwargs.pop("callbacks", None)
    return (
        config if callbacks is None else ensure_config({**(config or {}), "callbacks": callbacks})
    )
