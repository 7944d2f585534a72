"""Compile an output type once, then call it often."""

import contextlib
import functools
import re
from collections import abc
from dataclasses import replace
from typing import Any, Generic, Literal, Unpack, cast, overload

from tqdm.auto import tqdm
from typing_extensions import TypeVar

from strictcall import driver
from strictcall.cancellation import on_thread
from strictcall.driver import Task
from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.examples import with_examples_read
from strictcall.grammar.backends.compiler import Backend
from strictcall.messages import Event, Reply, Request, TextDelta
from strictcall.model import Messages, Model, runtime_of
from strictcall.options.request import Options, RequestOptions
from strictcall.outputs.segments import Segments, SegmentsOutput
from strictcall.outputs.types import Grammar, Output, Regex, as_output
from strictcall.remote import Remote, RemoteModel
from strictcall.result import Result, result_of
from strictcall.runtime import Runtime, check_backend
from strictcall.schema import Check, Schema
from strictcall.strategies.examples import prepare_examples
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request

PromptInput = str | abc.Sequence[str | abc.Mapping[str, Any]]
Pairs = abc.Iterable[abc.Sequence[Any] | abc.Mapping[str, Any]]
T = TypeVar("T", default=Any)


class Generator(Generic[T]):
    """Generates values of one output type.

    A prompt is a list of messages, or one user turn: a text, or a list of texts and images.
    """

    @overload
    def __init__(
        self: "Generator[str]",
        model: Model | RemoteModel,
        output_type: Regex | Grammar | re.Pattern[str] | None = None,
        backend: Backend = "auto",
        *,
        examples: Pairs | None = None,
        example_ranker: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Generator[dict[str, Any]]",
        model: Model | RemoteModel,
        output_type: Segments,
        backend: Backend = "auto",
        *,
        examples: Pairs | None = None,
        example_ranker: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        model: Model | RemoteModel,
        output_type: type[T],
        backend: Backend = "auto",
        *,
        examples: Pairs | None = None,
        example_ranker: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Generator[Any]",
        model: Model | RemoteModel,
        output_type: object,
        backend: Backend = "auto",
        *,
        examples: Pairs | None = None,
        example_ranker: Any = None,
    ) -> None: ...

    def __init__(
        self,
        model: Model | RemoteModel,
        output_type: Any = None,
        backend: Backend = "auto",
        *,
        examples: Pairs | None = None,
        example_ranker: Any = None,
    ) -> None:
        """Compiles `output_type`, or raises `SchemaError` or `GrammarError`.

        Args:
            model: What writes the values.
            output_type: A Python type, a JSON Schema, or one of `JsonSchema`, `Regex`, `Choice`,
                `Grammar` and `Segments`. None is free text.
            backend: The grammar engine, if not the model's.
            examples: Pairs of an input and its answer. A few are all shown; of many, the nearest.
                One that is not valid raises `InvalidRequestError`.
            example_ranker: The embedder that finds the nearest, instead of BM25.
        """
        self._arguments = (model, output_type, check_backend(backend))
        self._output = as_output(output_type)
        self._model: _Local | Remote
        if isinstance(model, Model):
            self._model = _Local(runtime_of(model), self._output, backend)
        elif not isinstance(model, RemoteModel):
            raise InvalidRequestError(
                f"A Generator takes a Model or a RemoteModel, not {type(model).__name__}."
            )
        elif backend == "auto":
            self._model = Remote(model, self._output)
        else:
            raise InvalidRequestError("backend is for local models; a server chooses its own.")
        given = {"examples": examples, "example_ranker": example_ranker}
        self._defaults = {name: it for name, it in given.items() if it is not None}
        if self._defaults:
            self._defaults = with_examples_read(self._defaults)
            prepare_examples(Request((), Options(**self._defaults), output=self._output))

    @property
    def checked_after(self) -> tuple[Check, ...]:
        """What validation enforces instead of the grammar: each has a `keyword` and a `path`."""
        output = self._output
        return output.checked_after if isinstance(output, Schema | SegmentsOutput) else ()

    def __call__(self, prompt: PromptInput, **options: Unpack[RequestOptions]) -> T:
        """Generates one valid value. Raises `TruncatedError` if `max_tokens` cuts it off."""
        return self._value(self._task(prompt, _for_values(options)).run())

    def result(self, prompt: PromptInput, **options: Unpack[RequestOptions]) -> Result[T]:
        """The same value, with its text, usage, timings, conflicts and confidence."""
        return self._result(self._task(prompt, options, with_confidence=True).run())

    def stream(self, prompt: PromptInput, **options: Unpack[RequestOptions]) -> abc.Generator[str]:
        """The text of the value as it is written. It raises at the end if that is not valid."""
        return self._task(prompt, _for_values(options)).stream(_text)

    @overload
    def batch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[T]: ...

    @overload
    def batch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: bool,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[T | Exception]: ...

    def batch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: bool = False,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[Any]:
        """One value per prompt, in order. The prompts share forward passes.

        Args:
            prompts: Each is what a plain call takes.
            return_exceptions: Put a failed prompt's error in its place. Otherwise the first
                failure ends the batch. Either way, the error's `index` is the prompt's position.
            progress: Show a progress bar on standard error.
            **options: For every prompt.
        """
        options = self._checked(_for_values(options), blocking=True)
        tasks = self._tasks(prompts, options)
        outcomes = driver.as_completed(tasks, self._model.window)
        values = _Values(len(tasks), self._value, return_exceptions, progress)
        with values, contextlib.closing(outcomes):
            for index, outcome in outcomes:
                values.add(index, outcome)
        return values.in_order

    async def acall(self, prompt: PromptInput, **options: Unpack[RequestOptions]) -> T:
        """A plain call that does not block the event loop. Cancelling it ends the work."""
        task = await on_thread(functools.partial(self._task, prompt, _for_values(options)))
        return self._value(await task.arun())

    async def aresult(self, prompt: PromptInput, **options: Unpack[RequestOptions]) -> Result[T]:
        """`result`, without blocking the event loop."""
        task = await on_thread(lambda: self._task(prompt, options, with_confidence=True))
        return self._result(await task.arun())

    async def astream(
        self, prompt: PromptInput, **options: Unpack[RequestOptions]
    ) -> abc.AsyncGenerator[str]:
        """`stream`, without blocking the event loop."""
        task = await on_thread(functools.partial(self._task, prompt, _for_values(options)))
        async with contextlib.aclosing(task.astream(_text)) as texts:
            async for text in texts:
                yield text

    @overload
    async def abatch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: Literal[False] = False,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[T]: ...

    @overload
    async def abatch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: bool,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[T | Exception]: ...

    async def abatch(
        self,
        prompts: abc.Iterable[PromptInput],
        *,
        return_exceptions: bool = False,
        progress: bool = False,
        **options: Unpack[RequestOptions],
    ) -> list[Any]:
        """`batch`, without blocking the event loop."""
        options = await on_thread(
            functools.partial(self._checked, _for_values(options), blocking=False)
        )
        tasks = await on_thread(functools.partial(self._tasks, prompts, options))
        with _Values(len(tasks), self._value, return_exceptions, progress) as values:
            await driver.for_each_completed(tasks, values.add, self._model.window)
        return values.in_order

    def allows(self, text: str) -> bool:
        """Whether the grammar alone admits this whole text."""
        if not isinstance(text, str):
            raise InvalidRequestError(f"text must be a string, not {type(text).__name__}.")
        return self._model.allows(text)

    def __reduce__(self) -> tuple[Any, ...]:
        kind: Any = type(self)
        kind = functools.partial(kind, **self._defaults) if self._defaults else kind
        return kind, self._arguments

    def _options(self, options: RequestOptions) -> RequestOptions:
        """Examples are read once, however many prompts share them."""
        given = {
            name: it for name, it in options.items() if it is not None or name not in self._defaults
        }
        joined = self._defaults | given
        return cast(RequestOptions, with_examples_read(joined) if "examples" in given else joined)

    def _checked(self, options: RequestOptions, *, blocking: bool) -> RequestOptions:
        """What would fail every prompt of a batch is no one prompt's failure."""
        options = self._options(options)
        self._model.check(options, blocking=blocking)
        if options.get("examples") is not None or options.get("example_ranker") is not None:
            given = {name: options.get(name) for name in ("examples", "example_ranker")}
            prepare_examples(Request((), Options(**given), output=self._output))
        return options

    def _task(
        self, prompt: PromptInput, options: RequestOptions, *, with_confidence: bool = False
    ) -> Task[Reply]:
        return self._model.task(_messages(prompt), self._options(options), with_confidence)

    def _tasks(
        self, prompts: abc.Iterable[PromptInput], options: RequestOptions
    ) -> list[abc.Callable[[], Task[Reply]]]:
        if isinstance(prompts, str):
            raise InvalidRequestError("A batch takes a list of prompts, not one string.")
        if isinstance(prompts, abc.Mapping) or not isinstance(prompts, abc.Iterable):
            kind = type(prompts).__name__
            raise InvalidRequestError(f"A batch takes a list of prompts, not {kind}.")
        return [functools.partial(self._task, prompt, options) for prompt in prompts]

    def _result(self, reply: Reply) -> Result[T]:
        return result_of(reply, constrained=self._output is not None)

    def _value(self, reply: Reply) -> T:
        return self._result(reply).value


def results_of(
    generator: Generator[T], prompts: abc.Sequence[PromptInput], options: RequestOptions
) -> abc.Generator[tuple[int, Result[T] | Exception]]:
    """Each prompt's position and its result or error, as they end."""
    checked = generator._checked(options, blocking=True)  # noqa: SLF001
    task = functools.partial(generator._task, options=checked, with_confidence=True)  # noqa: SLF001
    tasks = [functools.partial(task, prompt) for prompt in prompts]
    with contextlib.closing(driver.as_completed(tasks, generator._model.window)) as outcomes:  # noqa: SLF001
        for index, it in outcomes:
            yield index, it if isinstance(it, Exception) else generator._result(it)  # noqa: SLF001


def output_of(generator: Generator[Any]) -> Output | None:
    return generator._output  # noqa: SLF001


class _Local:
    """A model in this process. `Remote` has the same methods."""

    window = driver.WINDOW

    def __init__(self, runtime: Runtime, output: Output | None, backend: Backend) -> None:
        self._runtime = runtime
        self._output = output
        self._backend = None if backend == "auto" else backend
        runtime.check_open()
        if output:
            runtime.compile(output, self._backend)

    def check(self, options: RequestOptions, *, blocking: bool) -> None:
        self._request([{"role": "user"}], options)

    def task(self, messages: Any, options: RequestOptions, with_confidence: bool) -> Task[Reply]:
        request = replace(self._request(messages, options), with_confidence=with_confidence)
        return self._runtime.prepare(request, self._backend)

    def allows(self, text: str) -> bool:
        self._runtime.check_open()
        if self._output is None:
            return True
        matcher = self._runtime.compile(self._output, self._backend)
        vocabulary, data = self._runtime.vocabulary, text.encode(errors="surrogatepass")
        tokens = vocabulary.encode_exactly(data)
        for token in tokens:
            if not matcher.allows(token):
                return False
            matcher.advance([token])
        return vocabulary.spell(tokens) == data and matcher.complete()

    def _request(self, messages: Any, options: RequestOptions) -> Request:
        request = parse_request(parse_messages(messages), options)
        if request.tools or request.output:
            raise InvalidRequestError(
                "A Generator's output type is fixed. Use create_chat_completion for tools."
            )
        if request.options.on_length == "report":
            warn_without_effect("on_length='report'", "a Generator raises for a cut-off value")
        return replace(request, output=self._output, truncation="value")


class _Values(contextlib.AbstractContextManager["_Values"]):
    """The values of a batch, as they come in."""

    def __init__(
        self, count: int, read: abc.Callable[[Reply], Any], return_exceptions: bool, progress: bool
    ) -> None:
        self.in_order: list[Any] = [None] * count
        self._read = read
        self._return_exceptions = return_exceptions
        self._bar = tqdm(total=count, unit="prompt", disable=not progress)

    def add(self, index: int, outcome: Reply | Exception) -> None:
        self._bar.update()
        if isinstance(outcome, Reply):
            self.in_order[index] = self._read(outcome)
            return
        vars(outcome)["index"] = index
        outcome.add_note(f"It was raised for prompts[{index}].")
        if not self._return_exceptions:
            raise outcome
        self.in_order[index] = outcome

    def __exit__(self, *_: object) -> None:
        self._bar.close()


def _text(event: Event) -> list[str]:
    return [event.text] if isinstance(event, TextDelta) and event.text else []


def _for_values(options: RequestOptions) -> RequestOptions:
    if options.get("logprobs") or options.get("top_logprobs"):
        warn_without_effect("logprobs", "a bare value has no place for them; use Generator.result")
    return options


def _messages(prompt: PromptInput) -> Messages:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if _is_content(prompt):
        parts = [{"type": "text", "text": it} if isinstance(it, str) else it for it in prompt]
        return [{"role": "user", "content": parts}]
    return cast(Messages, prompt)


def _is_content(prompt: object) -> bool:
    """Whether it is one message's parts. Strings alone are likelier a batch given by mistake."""
    if not isinstance(prompt, list | tuple):
        return False
    parts = [part for part in prompt if not isinstance(part, str)]
    return bool(parts) and all(
        isinstance(part, abc.Mapping) and "type" in part and not part.keys() & {"role", "content"}
        for part in parts
    )
