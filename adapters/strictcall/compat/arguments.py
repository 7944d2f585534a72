"""Reads the arguments of the classes that the wrappers replace, in our terms."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from strictcall.documents.files import read_text
from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.examples import MAX_EXAMPLES, pairs_of
from strictcall.model import Model
from strictcall.options.loading import WITHOUT_EFFECT, Settings
from strictcall.options.parsing import RENAMED, refuse_unknown
from strictcall.options.request import Options
from strictcall.wire.openai_chat import constraints
from strictcall.wire.openai_chat.request import FIELDS

Arguments = dict[str, Any]

# Each holds more settings, for the body of an HTTP request.
_NESTED = ("additional_kwargs", "extra_body", "ollama_additional_kwargs", "options")
_HTTP_CLIENT = ("client_kwargs", "async_client_kwargs", "sync_client_kwargs")
# Ollama's values for "choose for me", "no limit" and "off".
_UNSET = {"mirostat": (0,), "num_gpu": (-1,), "num_predict": (-1, -2), "num_thread": (0,)}

# They only matter to a network. They are dropped at once, so that no key reaches a trace.
_FOR_A_NETWORK = (
    *("api_key", "openai_api_key", "organization", "openai_organization"),
    *("retry_min_seconds", "retry_max_seconds", "reuse_client"),
)
_NO_SERVER = (
    "the model runs in this process, so remove it. To reach a model over HTTP, run "
    "`strictcall serve` and give its address to the framework's OpenAI class"
)
_OWN_TOKENIZER = "remove it, since the model's own tokenizer is used and all text is plain text"
_WHOLE_HISTORY = "remove it, and send the whole history: its evaluated prefix is cached"
_NO_MEANING = {
    **dict.fromkeys(("base_url", "api_base", "openai_api_base", "openai_proxy"), _NO_SERVER),
    **dict.fromkeys(("api_version", "openai_api_version", "openai_api_type"), _NO_SERVER),
    **dict.fromkeys(("headers", "default_headers", "default_query"), _NO_SERVER),
    **dict.fromkeys(("extra_headers", "extra_query", "include_response_headers"), _NO_SERVER),
    **dict.fromkeys(("http_client", "http_async_client", "async_http_client"), _NO_SERVER),
    **dict.fromkeys(("async_client", "root_client", "root_async_client"), _NO_SERVER),
    **dict.fromkeys(("openai_client", "async_openai_client", "http_socket_options"), _NO_SERVER),
    **dict.fromkeys(_HTTP_CLIENT, _NO_SERVER),
    **dict.fromkeys(("allowed_special", "disallowed_special"), _OWN_TOKENIZER),
    **dict.fromkeys(("tiktoken_enabled", "tiktoken_model_name"), _OWN_TOKENIZER),
    "audio_config": "remove it, since replies are text",
    "batch_size": "use n_seq_max, the number of requests that share a pass",
    "context_management": "use trim_messages or SummarizationMiddleware",
    "deployment": "use model",
    "disabled_params": "remove it, since no field has to be hidden from a server",
    "embedding_only": "use the embeddings class",
    "include": "use logprobs=True or reasoning=True; a reply holds all the rest",
    "low_vram": "use n_gpu_layers",
    "mode": "use query_instruction and text_instruction",
    "num_keep": "use a larger n_ctx, since the start of a prompt is never dropped",
    "penalize_newline": "use logit_bias",
    "prompt_key": "remove it, and pass the prompt itself",
    "skip_empty": "leave empty texts out yourself, since each text gets a vector",
    "stream_chunk_timeout": "use timeout, which bounds the whole call",
    "truncation": "use trim_messages or a larger n_ctx, since a prompt is never cut",
    "use_previous_response_id": _WHOLE_HISTORY,
    "previous_response_id": _WHOLE_HISTORY,
    "use_responses_api": "remove it; output_version='v1' gives content as blocks",
}
# Besides an empty or false value, these ask for nothing.
_NEUTRAL = {
    "disallowed_special": "all",
    "mode": "text_search",
    "prompt_key": "prompt",
    "tiktoken_enabled": True,
    "truncation": "disabled",
}
# A model is always opened and checked at once, and its identity is read from it.
_ALWAYS = ("model_identity", "validate_model_on_init")
# They keep their names on a wrapper, and become request fields in `restated`.
RESTATED = ("format", "json_mode", "reasoning")
_FOREIGN = {*RENAMED, *_NESTED, *_FOR_A_NETWORK, *_NO_MEANING, *_ALWAYS, "timeout"}

_MODEL_KEYWORDS = {
    name
    for name, parameter in inspect.signature(Model).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
_LOADING = {*_MODEL_KEYWORDS, *Settings.model_fields, *WITHOUT_EFFECT, "keep_alive"}
_IN_PROCESS = "the model runs in this process"
_SAMPLERS = "the samplers are temperature, top_k, top_p, min_p and the penalties"
_WARNED = {
    "check_embedding_ctx_length": "a long text is read in windows unless truncate is given",
    "max_retries": _IN_PROCESS,
    "device": "use n_gpu_layers and main_gpu",
    "echo": "only LangChain's LlamaCpp repeats the prompt",
    "mirostat_eta": _SAMPLERS,
    "mirostat_mode": _SAMPLERS,
    "mirostat_tau": _SAMPLERS,
    "tfs_z": _SAMPLERS,
    "typical_p": _SAMPLERS,
}
# Going on without one of these would change what a reply may hold.
_REFUSED = {
    "logits_processor": "use grammar, response_format, allowed_token_ids or logit_bias",
    "stopping_criteria": "use stop, max_tokens or timeout",
    "suffix": "infilling needs a prompt written in the model's own infill tokens",
}
# These always hold, or the method that was called has already decided them.
_IMPLIED = ("stream", "stream_options", "stream_usage", "strict")
_CONSTRAINTS = ("grammar_path", *constraints.READERS)
_NAMES = {*_LOADING, *FIELDS, *RESTATED, *_WARNED, *_REFUSED, *_IMPLIED, *_CONSTRAINTS}
_SETTINGS = {
    *_NAMES,
    *RENAMED,
    "context_window",
    "generate_kwargs",
    "model_kwargs",
    "model_path",
    "model_url",
}


def renamed(arguments: Mapping[str, Any]) -> Arguments:
    """Under our names. One that has no meaning here is an error that says what to do instead."""
    ours: Arguments = {}
    spelt: dict[str, str] = {}
    for given, value in _flattened(arguments):
        if not _has_meaning(given, value):
            continue
        name = RENAMED.get(given, given)
        if name == "timeout":
            value = _seconds(value)
        elif name == "examples" and isinstance(value, Iterator):
            # The first request would use it up.
            value = pairs_of(value, name, MAX_EXAMPLES)
        elif value in _UNSET.get(given, ()):
            value = None
        if ours.get(name) is None:
            ours[name], spelt[name] = value, given
        elif value is not None and value != ours[name]:
            raise InvalidRequestError(f"Pass {spelt[name]} or {given}, not both.")
    return ours


def restated(arguments: Mapping[str, Any]) -> Arguments:
    """Only what was given, with the output's format and the reasoning as request fields."""
    given = _without_none(arguments)
    if not _FOREIGN.isdisjoint(given):
        given = _without_none(renamed(given))
    if "format" in given or "json_mode" in given:
        asked = given.pop("format", None), "json" if given.pop("json_mode", None) else None
        if response_format := _response_format(asked[0] or asked[1]):
            if "response_format" in given:
                raise InvalidRequestError("Pass response_format, or format or json_mode; not both.")
            given["response_format"] = response_format
    if "reasoning" in given:
        return _reasoning(given.pop("reasoning")) | given
    return given


def _without_none(arguments: Mapping[str, Any]) -> Arguments:
    return {name: value for name, value in arguments.items() if value is not None}


def _flattened(arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []
    for name, value in arguments.items():
        if name in _NESTED and value is not None:
            if not isinstance(value, Mapping):
                raise InvalidRequestError(f"{name} must be a dict of settings.")
            pairs += _flattened(value)
        elif name in _HTTP_CLIENT and isinstance(value, Mapping) and value.keys() == {"timeout"}:
            pairs.append(("timeout", value["timeout"]))
        elif name not in _NESTED:
            pairs.append((name, value))
    return pairs


def _has_meaning(name: str, value: Any) -> bool:
    if name in _NO_MEANING:
        if value and value != _NEUTRAL.get(name):
            raise InvalidRequestError(f"{name} has no meaning here: {_NO_MEANING[name]}.")
        return False
    if name in _FOR_A_NETWORK and value is not None:
        warn_without_effect(name, "the model runs in this process")
    return name not in _FOR_A_NETWORK and name not in _ALWAYS


def _seconds(timeout: Any) -> Any:
    """HTTP clients also take (connect, read) and `httpx.Timeout`. Only reading is left here."""
    if isinstance(timeout, tuple) and len(timeout) > 1:
        return timeout[1]
    return getattr(timeout, "read", timeout)


def _response_format(asked: Any) -> Any:
    if asked == "json":
        return {"type": "json_object"}
    if isinstance(asked, Mapping):
        return {"type": "json_schema", "json_schema": {"schema": asked}}
    if asked:
        raise InvalidRequestError(f"format must be 'json' or a JSON Schema, not {asked!r:.80}.")
    return None


def _reasoning(asked: Any) -> Arguments:
    """Ollama takes a switch or a level, and OpenAI a dict. The whole reasoning is its summary."""
    match asked:
        case bool():
            return {"enable_thinking": asked}
        case str():
            return {"reasoning_effort": asked}
        case Mapping() if asked.keys() <= {"effort", "summary"}:
            return {"reasoning_effort": asked["effort"]} if asked.get("effort") else {}
    raise InvalidRequestError(
        f"reasoning must be a bool, a level such as 'low', or {{'effort': ...}}, not {asked!r:.80}."
    )


_LOADING -= {*Options.model_fields}

# The frameworks' own fields have these names too.
_SETTINGS -= {"metadata", "stream"}


def is_setting(name: str) -> bool:
    """Whether a wrapper's attribute of this name may bear on its model or its requests."""
    return name in _SETTINGS


def check_names(given: Iterable[str], own: Iterable[str]) -> None:
    """Refuses a constructor argument that is not the wrapper's `own` or one that is read here."""
    unknown = [name for name in given if name not in _NAMES]
    # A name that has no effect is no good suggestion.
    refuse_unknown(unknown, [*own, *sorted(_NAMES - {*WITHOUT_EFFECT, *_WARNED, *_REFUSED})])


def split(arguments: Mapping[str, Any]) -> tuple[Arguments, Arguments]:
    """The arguments of `Model`, and the defaults of each request. None means not given."""
    given = restated(arguments)
    loading = {name: given.pop(name) for name in sorted(given.keys() & _LOADING)}
    return loading, given


def request_fields(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Arguments:
    """The fields of one request. A constraint in the call replaces the default one."""
    call = restated(given)
    for name in call.keys() & _LOADING:
        raise InvalidRequestError(f"{name} cannot change in a call. Pass it to the constructor.")
    replaced = _CONSTRAINTS if call.keys() & _CONSTRAINTS else ()
    fields = {name: value for name, value in defaults.items() if name not in replaced} | call
    for name in _IMPLIED:
        fields.pop(name, None)
    for name in fields.keys() & _WARNED.keys():
        if fields.pop(name) is not False:
            warn_without_effect(name, _WARNED[name])
    for name in fields.keys() & _REFUSED.keys():
        if fields.pop(name):
            raise InvalidRequestError(f"{name} is not supported: {_REFUSED[name]}.")
    if fields.get("on_length") == "report":
        raise InvalidRequestError(
            "on_length='report' would hand half a call to an agent. Use 'raise' or 'close'."
        )
    # llama-cpp-python's spellings: a count of alternatives, and 0 for no limit.
    if type(fields.get("logprobs")) is int:
        fields = {"top_logprobs": fields["logprobs"], **fields, "logprobs": True}
    if fields.get("max_tokens") == 0:
        del fields["max_tokens"]
    if "grammar_path" in fields:
        if "grammar" in fields:
            raise InvalidRequestError("Pass grammar or grammar_path, not both.")
        fields["grammar"] = read_text(fields.pop("grammar_path"))
        if not fields["grammar"].strip():
            raise InvalidRequestError("The file at grammar_path is empty.")
    return fields
