"""What Ollama stores of a Modelfile's PARAMETER, SYSTEM and MESSAGE lines."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from strictcall.errors import InvalidRequestError, ModelLoadError, warn_once
from strictcall.models.located import Role
from strictcall.options.loading import Settings
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options

_SETTINGS = {
    "num_ctx": "n_ctx",
    "num_batch": "n_batch",
    "num_gpu": "n_gpu_layers",
    "num_thread": "n_threads",
    "main_gpu": "main_gpu",
    "use_mmap": "use_mmap",
    "use_mlock": "use_mlock",
}
_SAME = "temperature top_k top_p min_p repeat_penalty presence_penalty frequency_penalty seed stop"
_OPTIONS = {name: name for name in _SAME.split()} | {
    "repeat_last_n": "last_n_tokens_size",
    "num_predict": "max_tokens",
}
# Below these, Ollama takes a value as not given.
_LEAST = {"num_ctx": 1, "num_batch": 1, "num_gpu": 0, "num_predict": 1, "seed": 0}
# These turn off a sampler that is not here anyway.
_NEUTRAL = {"typical_p": 1, "tfs_z": 1, "mirostat": 0}
# What to keep when Ollama drops part of a full context. Here that is an error.
_UNNEEDED = ("num_keep",)
_Parsed = TypeVar("_Parsed")


class _Message(BaseModel):
    role: Role
    content: str = ""


def parameters(name: str, blob: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The load settings, and the defaults of requests."""
    settings: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    given = _read(name, blob, TypeAdapter(dict[str, Any]).validate_json) if blob else {}
    for key, value in given.items():
        is_unset = key in _LEAST and isinstance(value, int | float) and value < _LEAST[key]
        if is_unset or key in _UNNEEDED or value in (None, _NEUTRAL.get(key)):
            continue
        try:
            if key in _SETTINGS:
                settings |= _parsed(Settings, _SETTINGS[key], value)
            elif key in _OPTIONS:
                defaults |= _parsed(Options, _OPTIONS[key], value)
            else:
                warn_once(f"The PARAMETER {key} of {name} has no effect: it has no equal here.")
        except InvalidRequestError as error:
            warn_once(f"The PARAMETER {key} of {name} has no effect: {error}")
    return settings, defaults


def messages(name: str, system: Path | None, others: Path | None) -> tuple[tuple[Role, str], ...]:
    found: list[tuple[Role, str]] = []
    if system and (text := _read(name, system, bytes.decode)):
        found.append(("system", text))
    if others:
        listed = _read(name, others, TypeAdapter(list[_Message]).validate_json)
        found += [(message.role, message.content) for message in listed]
    return tuple(found)


def _parsed(table: type[Settings | Options], name: str, value: object) -> dict[str, Any]:
    return {name: getattr(parse_options(table, {name: value}), name)}


def _read(name: str, blob: Path, parse: Callable[[bytes], _Parsed]) -> _Parsed:
    try:
        return parse(blob.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelLoadError(
            f"Part of the Modelfile of {name}, {blob}, cannot be read. Pull it again. {error}"
        ) from None
