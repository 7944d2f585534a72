"""The constructor arguments that the classes share, and what is done with them."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import LangSmithParams
from pydantic import BaseModel, ConfigDict, Field, ValidationError

import strictcall
from langchain_strictcall._caching import CheckedCache
from langchain_strictcall._errors import standard_errors
from langchain_strictcall._tools import RANKERS, describe_fields
from strictcall import InvalidRequestError
from strictcall.cancellation import on_thread
from strictcall.compat.arguments import Arguments, request_fields
from strictcall.compat.wrapper import (
    GenerativeWrapper,
    Wrapper,
    ranker_key,
    shallow_copy,
)
from strictcall.messages import Request

_NOT_ARGUMENTS = {"model_path", "given_client", "model_kwargs", "streaming"}


@functools.cache
def _argument_names(kind: type[BaseModel]) -> list[str]:
    return [name for name in kind.model_fields if name not in _NOT_ARGUMENTS]


class Loading(Wrapper):
    """Arguments for `strictcall.Model`. One that is None takes that class's default."""

    model_config = ConfigDict(populate_by_name=True)

    model_path: str | Path = ""
    """A GGUF file, or a name such as "owner/repo:Q4_K_M". It may be given as `model`."""
    given_client: Any = Field(default=None, alias="client", exclude=True, repr=False)
    """A `llama_cpp.Llama` or `strictcall.Model` to use instead of loading `model_path`."""
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Any other load or request setting. Those given as plain keywords are moved here."""

    n_ctx: int | None = None
    n_batch: int | None = None
    n_threads: int | None = None
    n_gpu_layers: int | None = None
    use_mmap: bool | None = None
    use_mlock: bool | None = None
    vocab_only: bool | None = None
    seed: int | None = None
    keep_alive: float | str | None = None
    """Frees the model after so many idle seconds, or a time such as "5m", until the next call."""
    # Accepted with a warning.
    n_parts: int | None = None
    f16_kv: bool | None = None
    logits_all: bool | None = None

    def __init__(self, **arguments: Any) -> None:
        with standard_errors():
            client = arguments.pop("given_client", None)
            source, values = self._source_and_fields(arguments, client)
            values["client"] = _given_client(source)
            try:
                super().__init__(**{name: it for name, it in values.items() if it is not None})
            except ValidationError as error:
                raise InvalidRequestError(str(error)) from None
            self._open(source)

    @property
    def client(self) -> Any:
        """What was passed as `client`, or else the `strictcall.Model` that was loaded."""
        return self.given_client or self._client.hand_out()

    @property
    def model_name(self) -> str:
        """The model's name as it was given, or its file's without the suffix."""
        return self._client.runtime.name

    def _change(self, arguments: Mapping[str, Any]) -> None:
        with standard_errors():
            super()._change(arguments)
        self.given_client = _given_client(self._client.source)

    def _fields(self, declared_by: type[BaseModel]) -> Arguments:
        values = vars(self)
        own = {name: values[name] for name in _argument_names(declared_by)}
        return own | {"verbose": values.get("verbose") or None} | self.model_kwargs


def _given_client(source: Any) -> Any:
    return None if isinstance(source, str | os.PathLike) else source


class Generating(Loading, GenerativeWrapper):
    """Arguments of the classes that write text. Request settings may also be given per call."""

    _aliases: ClassVar[Mapping[str, str]] = {
        "model": "model_path",
        "model_name": "model_path",
        "callback_manager": "callbacks",
    }

    lora_path: str | Path | None = None
    mmproj_path: str | Path | Literal[False] | None = None
    """The projector that lets the model see images. None looks beside the model."""
    draft: Literal["auto"] | bool | None = None
    """Whether to guess tokens from the prompt, and check several in one pass."""
    cache_dir: str | Path | None = None
    """A folder that keeps long shared prefixes across processes."""
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    chat_template: str | Path | None = None
    backend: Literal["auto", "llguidance", "outlines"] | None = None
    no_action: bool | str | dict[str, str] | None = None
    function_template: str | None = None

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    last_n_tokens_size: int | None = None
    logprobs: bool | int | None = None
    stop: list[str] | str | None = None
    timeout: float | None = None
    on_length: Literal["raise", "close"] | None = None
    on_conflict: Literal["warn", "raise", "allow", "tell"] | None = None
    """For a value that the schema refuses. By default no call or result is returned with it."""
    check_invented: bool | None = None
    """False lets a call through although nobody gave one of its required values."""
    on_overflow: Literal["raise", "trim"] | None = None
    """With "trim", a long conversation loses old tool results and turns, and goes on."""
    locale: str | None = None
    """How the conversation writes dates and numbers, such as "de-DE"."""
    timezone: str | None = None
    """The zone of a time that names none, where a schema demands one."""
    cache_salt: str | None = None
    """Calls share cached prefixes and replies only if this is equal."""
    max_tools: int | None = None
    """Shows the model only this many tools: those that fit the conversation best."""
    tool_ranker: Any = Field(default=None, exclude=True)
    """Embeddings or a reranker that choose them, in place of BM25."""
    format: str | dict[str, Any] | None = None
    """Ollama's name for a `response_format`: "json" or a JSON Schema."""
    reasoning: bool | str | dict[str, Any] | None = None
    """Ollama's and OpenAI's name for `enable_thinking` or `reasoning_effort`."""
    enable_thinking: bool | None = None
    reasoning_budget: int | None = None
    grammar: Any = None
    """GBNF source, a `llama_cpp.LlamaGrammar`, or an output type such as `strictcall.Regex`."""
    grammar_path: str | Path | None = None
    """A GBNF file."""
    streaming: bool = True
    """Whether `invoke` reports each token to callbacks."""

    echo: bool | None = None
    suffix: str | None = None
    lora_base: str | None = None

    def configurable_fields(self, **fields: Any) -> Any:
        """LangChain's method, which here also takes a field's other names, such as `model`."""
        own = {self._own_name(name): field for name, field in fields.items()}
        return super().configurable_fields(**own)  # type: ignore[misc]

    def _arguments(self) -> Arguments:
        return self._fields(Generating)

    def _checking_cache(self, request: Callable[[], Request], *, echoes: bool = False) -> Self:
        """What runs one call."""
        cache = active_cache(vars(self)["cache"])
        if cache is None:
            return self
        return shallow_copy(self, cache=CheckedCache(cache, request, echoes=echoes))

    def _settings(self, given: Arguments) -> Arguments:
        """Those of a call, as plain data."""
        with standard_errors():
            fields = describe_fields(request_fields(self._defaults(), given))
            return {"model_name": self.model_name, **fields}

    def _traced(self, given: Arguments) -> Arguments:
        with standard_errors():
            return self._client.settings() | self._settings(given)

    def _cache_key(self, given: Arguments) -> Arguments:
        """All that decides a reply. Another release may prompt the model in another way."""
        key = self._settings(given) | {"strictcall": strictcall.__version__}
        with standard_errors():
            for name in RANKERS:
                if ranker := (self._defaults() | given).get(name):
                    key[name] = ranker_key(ranker)
            return key | {"model_identity": self._client.identity()}

    async def _read_identity(self) -> None:
        """The first cache key reads the model's files, which must not hold up the event loop."""
        if active_cache(vars(self)["cache"]) is not None:
            with standard_errors():
                await on_thread(self._client.identity)

    def _tracing(
        self, kind: Literal["chat", "llm"], stop: list[str] | None, given: Arguments
    ) -> LangSmithParams:
        fields = self._defaults() | given
        params = LangSmithParams(
            ls_provider="strictcall",
            ls_model_type=kind,
            ls_model_name=fields.get("model") or self.model_name,
            ls_temperature=fields.get("temperature"),
        )
        if max_tokens := fields.get("max_tokens"):
            params["ls_max_tokens"] = max_tokens
        if stops := stop or fields.get("stop"):
            params["ls_stop"] = [stops] if isinstance(stops, str) else list(stops)
        return params

    def get_token_ids(self, text: str) -> list[int]:
        """The ids of plain text, by the model's own tokenizer."""
        if custom := getattr(self, "custom_get_token_ids", None):
            return list(custom(text))
        with standard_errors():
            return self._client.load().tokenize(text)


def active_cache(setting: BaseCache | bool | None) -> BaseCache | None:
    """The cache that a model with this `cache` field uses."""
    if isinstance(setting, BaseCache):
        return setting
    return None if setting is False else get_llm_cache()
