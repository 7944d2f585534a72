"""Reads the arguments of the classes that the wrappers replace."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from strictcall.compat.foreign import RESTATED, Arguments, restated
from strictcall.errors import InvalidRequestError, warn_without_effect
from strictcall.files import read_text
from strictcall.model import Model
from strictcall.options.loading import _WITHOUT_EFFECT, Settings
from strictcall.options.parsing import RENAMED, refuse_unknown
from strictcall.options.request import Options
from strictcall.wire.openai_chat import constraints
from strictcall.wire.openai_chat.request import FIELDS

_MODEL_KEYWORDS = {
    name
    for name, parameter in inspect.signature(Model).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
_LOADING = {*_MODEL_KEYWORDS, *Settings.model_fields, *_WITHOUT_EFFECT, "keep_alive"}
_LOADING -= {*Options.model_fields}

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
# The frameworks' own fields have these names too.
_SETTINGS -= {"metadata", "stream"}


def is_setting(name: str) -> bool:
    """Whether a wrapper's attribute of this name may bear on its model or its requests."""
    return name in _SETTINGS


def check_names(given: Iterable[str], own: Iterable[str]) -> None:
    """Refuses a constructor argument that is not the wrapper's `own` or one that is read here."""
    unknown = [name for name in given if name not in _NAMES]
    # A name that has no effect is no good suggestion.
    refuse_unknown(unknown, [*own, *sorted(_NAMES - {*_WITHOUT_EFFECT, *_WARNED, *_REFUSED})])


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
