"""The keywords of a call, for type checkers and editors. `request.Options` checks their values."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class RequestOptions(TypedDict, total=False):
    """The options of one call. One that is None counts as not given."""

    max_tokens: int | None
    """The most tokens to write. The default is the rest of the context."""
    max_completion_tokens: int | None
    """OpenAI's name for `max_tokens`."""
    on_length: Literal["raise", "close", "report"] | None
    """What happens to a call or typed result that `max_tokens` would cut off."""
    on_conflict: Literal["warn", "raise", "allow", "tell"] | None
    """What happens when the model wants a value that the schema refuses."""
    locale: str | None
    """How the conversation writes dates and numbers, such as "de-DE"."""
    timezone: str | None
    """The zone of a time that names none, such as "Europe/Berlin", where a schema demands one."""
    timeout: float | None
    """Seconds, waiting included, after which `RequestTimeoutError` is raised."""
    stop: str | Sequence[str] | None
    """Texts that end free text. They never cut a call or a constrained reply."""
    temperature: float | None
    """0 is greedy. The default is 0.2."""
    top_k: int | None
    """Sample among this many likeliest tokens. 0 is off."""
    top_p: float | None
    """Sample among the likeliest tokens that together have this probability."""
    min_p: float | None
    """Leave out tokens that are less likely than this share of the likeliest."""
    repeat_penalty: float | None
    """Divides the logits of recent tokens. 1 is off."""
    repetition_penalty: float | None
    """vLLM's name for `repeat_penalty`."""
    presence_penalty: float | None
    """Taken off the logit of each recent token."""
    frequency_penalty: float | None
    """Taken off the logit of a recent token, once for each use."""
    last_n_tokens_size: int | None
    """How many of the reply's tokens count as recent: 64, or all for -1."""
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    """Numbers to add to the logits of token ids."""
    seed: int | None
    """Makes sampling repeat, under equal load."""
    logprobs: bool | None
    """Report each token's log-probability. Forced tokens then cost a pass each."""
    top_logprobs: int | None
    """Report this many alternatives to each token too."""
    enable_thinking: bool | None
    """Switches a reasoning model's thinking. The default is its template's."""
    reasoning_budget: int | None
    """Tokens of reasoning, after which the block is closed for the model."""
    reasoning_effort: str | None
    """The level of effort, such as "low"."""
    chat_template_kwargs: Mapping[str, Any] | None
    """Variables for the chat template."""
    allowed_token_ids: Sequence[int] | None
    """The only tokens that may be written."""
    allow_end_tokens: bool | None
    """Whether end-of-generation tokens and stop tokens join `allowed_token_ids`."""
    cache_prompt: bool | None
    """False neither reads the prefix cache nor leaves anything in it."""
    cache_salt: str | None
    """Requests share cached prefixes only if this is equal."""
    prefill: str | None
    """What the reply starts with."""
    continue_final_message: bool | None
    """Whether the reply continues a last assistant message."""
    sources: Sequence[Any] | None
    """Texts or either framework's documents, which the prompt shows and a `Quote` is taken from."""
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
    max_tools: int | None
    """Show the model only this many tools: those that fit the conversation best."""
    tool_ranker: Any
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
