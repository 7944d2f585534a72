"""The options of a request. Each is declared here alone: its type, default, bounds and meaning."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from strictcall.coercion import check_locale, check_timezone
from strictcall.documents.sources import source_texts
from strictcall.options.parsing import Checked, Option, model_of

OnConflict = Literal["warn", "raise", "allow", "tell"]
MAX_STOPS = 1024
MAX_STOP_LENGTH = 4096


def _listed_stops(value: object) -> object:
    if isinstance(value, list | tuple | set) and len(value) > MAX_STOPS:
        raise ValueError(f"it has {len(value):,} strings, and the limit is {MAX_STOPS:,}")
    return (value,) if isinstance(value, str) else value


_Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
_Stops = Annotated[tuple[_Stop, ...], BeforeValidator(_listed_stops)]
# -1 is llama-cpp-python's spelling of "until the context is full".
_TokenLimit = Annotated[int | None, Field(gt=0), BeforeValidator(lambda n: None if n == -1 else n)]
_Bias = dict[int, Annotated[float, Field(lt=1e30, allow_inf_nan=True)]]
_Locale = Annotated[str, AfterValidator(lambda name: check_locale(name) and name)] | None
_Zone = Annotated[str, AfterValidator(lambda name: check_timezone(name) and name)] | None
# As `str`, a document's text would lose its pages.
_Sources = Annotated[tuple[Any, ...], BeforeValidator(source_texts)]


class ModelDefaults(TypedDict, total=False):
    """The options that a `Model` takes too, as the defaults of its requests."""

    seed: Annotated[int | None, Option()]
    """Makes sampling repeat, under equal load."""
    last_n_tokens_size: Annotated[int | None, Option(64, ge=-1)]
    """How many of the reply's tokens count as recent: 64, or all for -1."""
    on_conflict: Annotated[OnConflict | None, Option()]
    """What happens when the model wants a value that the schema refuses."""
    check_invented: Annotated[bool | None, Option(True)]
    """Whether a call with a required value that nobody gave is withdrawn, so the model asks."""
    on_overflow: Annotated[Literal["raise", "trim"] | None, Option("raise")]
    """What happens to a conversation that has outgrown the context."""
    locale: Annotated[str | None, Option(checked=_Locale)]
    """How the conversation writes dates and numbers, such as "de-DE"."""
    timezone: Annotated[str | None, Option(checked=_Zone)]
    """The zone of a time that names none, such as "Europe/Berlin", where a schema demands one."""


class RequestOptions(ModelDefaults, total=False):
    """The options of one call. One that is None counts as not given."""

    max_tokens: Annotated[int | None, Option(checked=_TokenLimit)]
    """The most tokens to write. The default is the rest of the context."""
    max_completion_tokens: int | None
    """OpenAI's name for `max_tokens`."""
    on_length: Annotated[Literal["raise", "close", "report"] | None, Option("raise")]
    """What happens to a call or typed result that `max_tokens` would cut off."""
    timeout: Annotated[float | None, Option(gt=0, le=1e6)]
    """Seconds, waiting included, after which `RequestTimeoutError` is raised."""
    stop: Annotated[str | Sequence[str] | None, Option((), checked=_Stops)]
    """Texts that end free text. They never cut a call or a constrained reply."""
    temperature: Annotated[float | None, Option(0.2, ge=0)]
    """0 is greedy. The default is 0.2."""
    top_k: Annotated[int | None, Option(0, ge=-1)]
    """Sample among this many likeliest tokens. 0 is off."""
    top_p: Annotated[float | None, Option(1.0, ge=0, le=1)]
    """Sample among the likeliest tokens that together have this probability."""
    min_p: Annotated[float | None, Option(0.0, ge=0, le=1)]
    """Leave out tokens that are less likely than this share of the likeliest."""
    repeat_penalty: Annotated[float | None, Option(1.0, gt=0)]
    """Divides the logits of recent tokens. 1 is off."""
    repetition_penalty: float | None
    """vLLM's name for `repeat_penalty`."""
    presence_penalty: Annotated[float | None, Option(0.0)]
    """Taken off the logit of each recent token."""
    frequency_penalty: Annotated[float | None, Option(0.0)]
    """Taken off the logit of a recent token, once for each use."""
    logit_bias: Annotated[
        Mapping[int, float] | Mapping[str, float] | None, Option({}, checked=_Bias)
    ]
    """Numbers to add to the logits of token ids."""
    logprobs: Annotated[bool | None, Option(False)]
    """Report each token's log-probability. Forced tokens then cost a pass each."""
    top_logprobs: Annotated[int | None, Option(0, ge=0, le=100)]
    """Report this many alternatives to each token too."""
    enable_thinking: Annotated[bool | None, Option()]
    """Switches a reasoning model's thinking. The default is its template's."""
    reasoning_budget: Annotated[int | None, Option(ge=0)]
    """Tokens of reasoning, after which the block is closed for the model."""
    reasoning_effort: Annotated[str | None, Option()]
    """The level of effort, such as "low"."""
    chat_template_kwargs: Annotated[Mapping[str, Any] | None, Option({}, checked=dict[str, Any])]
    """Variables for the chat template."""
    allowed_token_ids: Annotated[
        Sequence[int] | None, Option(checked=tuple[int, ...] | None, min_length=1)
    ]
    """The only tokens that may be written."""
    allow_end_tokens: Annotated[bool | None, Option(True)]
    """Whether end-of-generation tokens and stop tokens join `allowed_token_ids`."""
    cache_prompt: Annotated[bool | None, Option(True)]
    """False neither reads the prefix cache nor leaves anything in it."""
    cache_salt: Annotated[str | None, Option(max_length=1024)]
    """Requests share cached prefixes only if this is equal."""
    prefill: Annotated[str | None, Option("")]
    """What the reply starts with."""
    continue_final_message: Annotated[bool | None, Option()]
    """Whether the reply continues a last assistant message."""
    sources: Annotated[Sequence[Any] | None, Option(checked=_Sources)]
    """Texts, paths or documents, which the prompt shows and a `Quote` is taken from."""
    examples: Annotated[Sequence[Any] | None, Option(checked=Any)]
    """Pairs of an input and its answer. A few are all shown; of many, the nearest."""
    example_ranker: Annotated[Any, Option()]
    """The embedder that finds the nearest examples, instead of BM25."""
    user: str | None
    """Says who asks. Only requests from the same user share cached prefixes."""
    metadata: Mapping[str, Any] | None
    """Labels for a server's records. They do not shape the reply."""
    extra_body: Mapping[str, Any] | None
    """For a `RemoteModel`: more fields of the request."""
    extra_headers: Mapping[str, str] | None
    """For a `RemoteModel`: more HTTP headers."""


class ChatOptions(RequestOptions, total=False):
    """The fields of `Model.create_chat_completion`."""

    tools: Sequence[Any] | None
    """Functions, classes, or OpenAI's, Anthropic's or MCP's dicts."""
    tool_choice: str | bool | Mapping[str, Any] | None
    """One of "auto", "none" and "required", a tool's name, or OpenAI's dict."""
    parallel_tool_calls: bool | None
    """Whether one reply may hold several calls. It may by default."""
    max_tools: Annotated[int | None, Option(gt=0, le=1024, strict=True)]
    """Show the model only this many tools: those that fit the conversation best."""
    tool_ranker: Annotated[Any, Option()]
    """What chooses them instead of BM25: an embedder, a reranker or a function."""
    functions: Sequence[Any] | None
    """OpenAI's older form of `tools`."""
    function_call: str | Mapping[str, Any] | None
    """OpenAI's older form of `tool_choice`."""
    response_format: Any
    """OpenAI's dict, or any output type."""
    grammar: Any
    """GBNF source, `{"type": ..., "value": ...}`, or any output type."""
    grammar_json_functions: Any
    """LocalAI's field for a JSON Schema."""
    structured_outputs: Mapping[str, Any] | None
    """vLLM's field for a constraint."""
    model: str | None
    """The name to give in the response."""
    stream_options: Mapping[str, Any] | None
    """`{"include_usage": True}` adds a last chunk with the usage."""
    verbosity: Literal["low", "medium", "high"] | None
    """Asks for a shorter or longer answer, in the system text."""
    add_generation_prompt: bool | None
    """vLLM's opposite of `continue_final_message`."""
    raw_text: bool | None
    """Adds what the model wrote, markers included, to the choice."""
    n: int | None
    """How many replies to write."""
    best_of: Literal[1] | None
    """Accepted with this value only."""
    echo: Literal[False] | None
    """Accepted with this value only."""
    suffix: Literal[""] | None
    """Accepted with this value only."""
    modalities: Sequence[Literal["text"]] | None
    """Accepted with this value only."""
    prediction: Mapping[str, Any] | None
    """OpenAI's hint for speed, which does not shape the reply."""
    web_search_options: Mapping[str, Any] | None
    """OpenAI's hosted search, which is left out with a warning."""
    prompt_cache_key: str | None
    """OpenAI's bookkeeping, which does not shape the reply."""
    prompt_cache_options: Mapping[str, Any] | None
    """OpenAI's bookkeeping, which does not shape the reply."""
    prompt_cache_retention: str | None
    """OpenAI's bookkeeping, which does not shape the reply."""
    safety_identifier: str | None
    """OpenAI's newer name for `user`."""
    service_tier: str | None
    """OpenAI's bookkeeping, which does not shape the reply."""
    store: bool | None
    """OpenAI's bookkeeping, which does not shape the reply."""


if TYPE_CHECKING:

    class Options(Checked): ...

else:
    Options = model_of(ChatOptions)
