"""The one door to a loaded model, for `Model`, `Generator`, the server and the wrappers."""

import dataclasses
import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from strictcall import cancellation
from strictcall.chat.dialect import Dialect
from strictcall.chat.format import ChatFormat, DialectSetting
from strictcall.chat.render.generic import GenericFormat, NoActionSetting
from strictcall.chat.reply.argument_rule import answer_key, answer_rule
from strictcall.chat.source import TemplateSetting
from strictcall.decode.completion import Completion, EngineWork
from strictcall.decode.plan import Plan
from strictcall.decode.scoring import Scoring
from strictcall.driver import Ask, Program, T, Task, complete
from strictcall.engine import ollama_blobs
from strictcall.engine.engine import Engine
from strictcall.engine.fingerprint import digest_of, reply_facts
from strictcall.engine.native import borrowed
from strictcall.engine.native.embedding import Embeddings
from strictcall.engine.native.library import claim_process
from strictcall.engine.native.reranking import Scores
from strictcall.engine.pool import ENGINES, EnginePool
from strictcall.errors import (
    ContextOverflowError,
    InvalidRequestError,
    ModelClosedError,
    ModelLoadError,
    warn,
    warn_without_effect,
)
from strictcall.grammar.backends.compiler import Backend
from strictcall.grammar.matcher import Matcher
from strictcall.messages import Message, Reply, Request
from strictcall.models import names, ollama
from strictcall.options.loading import parse_settings
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.outputs.types import Output
from strictcall.strategies.examples import with_examples
from strictcall.strategies.quotes import with_sources
from strictcall.strategies.reply import reply_to
from strictcall.strategies.select_tools import select_tools
from strictcall.strategies.trim import Window
from strictcall.tools import MAX_TOOLS, Tool

_CHARACTERS_PER_TOKEN = 64
# Up to here the exact count of tokens is cheap enough to give.
_ALWAYS_COUNTED = 1_000_000


class Runtime:
    # Where the engine comes from, unless one is given.
    engines: EnginePool = ENGINES

    def __init__(
        self,
        source: Any,
        settings: Mapping[str, Any],
        *,
        chat_template: TemplateSetting,
        dialect: DialectSetting,
        backend: Backend,
        no_action: NoActionSetting,
        function_template: str | None,
        defaults: Mapping[str, Any],
        engines: EnginePool | None = None,
    ) -> None:
        """`source` is a path, a name or a `llama_cpp.Llama`. `defaults` apply to every request."""
        self._backend = check_backend(backend)
        given = {name: value for name, value in defaults.items() if value is not None}
        self._defaults = parse_options(Options, given).given()
        generic = GenericFormat(no_action, function_template)
        found = None
        if isinstance(source, str | os.PathLike):
            parse_settings(settings)  # A misspelt setting should not wait for a download.
            found = names.resolve(source, settings)
        self.engines = pool = engines or self.engines
        self._engine = engine = _open(pool, found) if found else _borrow(pool, source, settings)
        self._finalizer = weakref.finalize(self, pool.release_later, engine)
        self.path: Path = engine.weights.path
        found = found or names.Located(self.path.stem, self.path)
        self.name = found.name
        self.context_size = engine.context_size
        self.vocabulary = engine.vocabulary
        # The request options that come with its name, such as those of an Ollama Modelfile.
        self.named_defaults = found.defaults
        self._preamble = tuple(Message(role, text) for role, text in found.messages)
        try:
            self._defaults = {
                **engine.weights.sampling_defaults,
                **found.defaults,
                **self._defaults,
            }
            self.chat = ChatFormat(
                self.vocabulary,
                engine.weights.metadata,
                generic,
                chat_template,
                dialect,
                engine.images,
                found.no_template,
                functools.partial(_check_length, self.context_size),
            )
        except BaseException:
            self.close()
            raise
        self.dialect = self.chat.dialect
        # Whether it has an adapter, or a template in place of the usual one.
        self.is_customised = bool(engine.weights.adapter or chat_template or function_template)
        self._choices = {
            "dialect": _syntax(dialect) if isinstance(dialect, Dialect) else dialect,
            "backend": backend,
            "no_action": dict(no_action) if isinstance(no_action, Mapping) else no_action,
            "function_template": function_template,
            "messages": found.messages,
        }

    @functools.cached_property
    def identity(self) -> str:
        """A digest of all that decides the replies, the same in every process and folder.

        The first one on a machine reads the model's files whole.
        """
        engine = self._engine
        projector = engine.projector.digest if engine.projector else None
        loaded = reply_facts(engine.weights, engine.settings, projector)
        return digest_of([loaded, self.chat.templates, self._choices, self._defaults])

    @property
    def timeout(self) -> float | None:
        """That of requests which give none."""
        timeout: float | None = self._defaults.get("timeout")
        return timeout

    @property
    def engine(self) -> Engine:
        """For `strictcall doctor --check`, which runs jobs of its own."""
        return self._engine

    @property
    def metadata(self) -> Mapping[str, str]:
        return self._engine.weights.metadata

    @property
    def sequences(self) -> int:
        """How many requests run at once. It is 0 until the first has started."""
        return self._engine.sequences

    def queue(self) -> tuple[int, int]:
        """How many jobs are running, and how many wait for a place."""
        return self._engine.queue()

    def prepare(self, request: Request, backend: Backend | None = None) -> Task[Reply]:
        """Renders and compiles, so that a bad request fails before any work starts."""
        return self.task(self.reply_to(request), backend)

    def reply_to(self, request: Request) -> Program[Reply]:
        """The usual program of a request, for another program to use."""
        self.check_open()
        request, ask = self._completed(request)
        return complete(request) if request.candidates else reply_to(request, ask, self._window)

    def task(self, program: Program[T], backend: Backend | None = None) -> Task[T]:
        def completion(request: Request) -> EngineWork:
            self.check_open()
            with cancellation.limited(None, request.options.timeout, request.began):
                plan = Plan(self._engine, self.chat, request, backend or self._backend)
            # The bound method also keeps the engine alive for as long as the task is.
            return (Scoring if request.candidates else Completion)(plan, self.check_open)

        return Task(program, completion)

    def prompt(self, request: Request) -> list[int]:
        self.check_open()
        return self.chat.prompt(self._completed(request)[0])

    def compile(self, output: Output, backend: Backend | None = None) -> Matcher:
        self.check_open()
        key, rule = answer_key(output), functools.partial(answer_rule, output)
        return self._engine.compiler.matcher(key, rule, backend or self._backend)

    def embed(
        self,
        texts: Sequence[str],
        *,
        truncate: bool | None = None,
        normalize: bool = False,
        dimensions: int | None = None,
        instruction: str = "",
    ) -> Embeddings:
        """Keeps the first `dimensions`, then normalises. `instruction` goes before each text."""
        self.check_open()
        embedder = self._engine.embedder
        found = embedder.embed(
            texts,
            truncate=truncate,
            normalize=normalize,
            dimensions=dimensions,
            instruction=instruction,
        )
        if found.truncated:
            _warn_of_cut(embedder.size)
        return found

    @property
    def pools_by_default(self) -> bool:
        """Whether the model names no pooling, so that its token vectors are averaged."""
        return self._engine.embedder.pools_by_default

    def check_embeds(self) -> None:
        """Refuses a chat model, unless it was loaded in order to embed."""
        self._engine.embedder.check_embeds()

    @property
    def sees_images(self) -> bool:
        """Whether the model has a projector, as far as is known without a request to the hub."""
        return bool(self._engine.projector and self._engine.projector.is_expected)

    @property
    def reranks(self) -> bool:
        """Whether the model is a cross-encoder."""
        return self._engine.reranker.reranks

    def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None = None
    ) -> Scores:
        """A score for each document, in order."""
        self.check_open()
        found = self._engine.reranker.rerank(query, documents, truncate=truncate)
        if found.truncated:
            _warn_of_cut(self._engine.reranker.size)
        return found

    def check_open(self) -> None:
        claim_process()
        if not self._finalizer.alive:
            raise ModelClosedError("The model has been closed.")

    def close(self) -> None:
        if self._finalizer.detach():
            self.engines.release(self._engine)

    @property
    def _window(self) -> Window:
        return Window(self.context_size, self.chat.prompt, self.vocabulary.encode_text)

    def _completed(self, request: Request) -> tuple[Request, Ask]:
        """With the model's defaults, the tools and examples to show, and its quotes' sources."""
        request = given = request.with_options(**self._defaults | request.options.given())
        _check_length(self.context_size, _length(request))
        options = request.options
        with cancellation.limited(None, options.timeout, request.began):
            if options.max_tools or options.tool_ranker is not None:
                request = select_tools(request)
            if options.sources or request.has_quotes:
                request = with_sources(request)
        if len(request.tools) > MAX_TOOLS:
            raise InvalidRequestError(
                f"{len(request.tools)} tools would be shown; the limit is {MAX_TOOLS}. "
                "Pass max_tools=N to show the N that fit the conversation best."
            )
        # Now with the sources and the tools that are shown.
        _check_length(self.context_size, _length(request) + sum(map(_tool_size, request.tools)))
        request = _with_preamble(request, self._preamble)
        if options.examples is None and options.example_ranker is None:
            return request, complete
        with cancellation.limited(None, options.timeout, request.began):
            return with_examples(request, given, self._window)


def check_backend(backend: Backend) -> Backend:
    if backend not in get_args(Backend):
        raise InvalidRequestError(f"backend must be one of {get_args(Backend)}, not {backend!r}.")
    return backend


def _length(request: Request) -> int:
    # What is left of a trimmed conversation is measured when it is rendered.
    messages = () if request.options.on_overflow == "trim" else request.messages
    return sum(map(_characters, messages)) + len(request.options.prefill)


def _check_length(context_size: int, length: int) -> None:
    """Refuses what cannot fit without spending seconds on tokenising it."""
    if length > max(_ALWAYS_COUNTED, context_size * _CHARACTERS_PER_TOKEN):
        raise ContextOverflowError(
            f"The prompt has {length} characters, which is far more than a context of "
            f"{context_size} tokens holds. Shorten the prompt, raise n_ctx, or pass "
            "on_overflow='trim' to cut tool results and old turns."
        )


def _characters(message: Message) -> int:
    texts = [message.content, message.reasoning, message.name or "", message.tool_call_id or ""]
    for call in message.tool_calls:
        texts += [call.id, call.name, call.arguments]
    return sum(map(len, texts))


def _tool_size(tool: Tool) -> int:
    return len(tool.name) + len(tool.description) + tool.schema.size


def _syntax(dialect: Dialect) -> dict[str, Any]:
    return dataclasses.asdict(dialect) | {"origin": None}


def _with_preamble(request: Request, preamble: tuple[Message, ...]) -> Request:
    """As in Ollama, a conversation's own system message takes the place of the model's."""
    turns = request.prompt
    if isinstance(turns, str) or not preamble:
        return request
    if turns and turns[0].role == "system":
        examples = preamble[1:] if preamble[0].role == "system" else preamble
        return dataclasses.replace(request, prompt=(turns[0], *examples, *turns[1:]))
    return dataclasses.replace(request, prompt=preamble + turns)


def _open(pool: EnginePool, found: names.Located) -> Engine:
    try:
        return pool.acquire(found.path, ollama_blobs.settings_for(found), found.projector)
    except ModelLoadError as error:
        if not found.name.startswith(ollama.PREFIX):
            raise
        advice = (
            f" {ollama.where_else(found.name)}"
            if isinstance(error, ollama_blobs.ConversionError)
            else ""
        )
        # A blob's own name is a hash.
        raise type(error)(f"{found.name}: {error}{advice}") from None


def _borrow(pool: EnginePool, source: Any, settings: Mapping[str, Any]) -> Engine:
    if not borrowed.is_llama(source):
        raise InvalidRequestError(
            f"model_path must be a path, a name or a llama_cpp.Llama, not {type(source).__name__}."
        )
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() & borrowed.WEIGHT_SETTINGS:
        warn_without_effect(name, "the llama_cpp.Llama has already loaded its weights")
    return pool.acquire(source, parse_settings(borrowed.chosen_settings(source) | given))


def _warn_of_cut(size: int) -> None:
    warn(
        f"Only the first {size} tokens of a longer text were read. "
        "Leave out truncate=True to have all of it read."
    )
