"""Checks arguments against their declared types, with errors that name the argument."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from strictcall.errors import InvalidRequestError

_Options = TypeVar("_Options", bound=BaseModel)
_Mark = TypeVar("_Mark")

# OpenAI's and vLLM's names that every request takes as ours.
ALIASES = {"max_completion_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
# Ollama's and OpenAI's arguments that the wrappers take as ours.
RENAMED = {
    "embedding_ctx_length": "n_ctx",
    "max_completion_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "mirostat": "mirostat_mode",
    "num_batch": "n_batch",
    "num_ctx": "n_ctx",
    "num_gpu": "n_gpu_layers",
    "num_predict": "max_tokens",
    "num_thread": "n_threads",
    "repeat_last_n": "last_n_tokens_size",
    "request_timeout": "timeout",
    "stop_sequences": "stop",
    "think": "reasoning",
    "thinking": "reasoning",
}
# What to suggest for another library's name.
_ELSEWHERE = {
    **RENAMED,
    **dict.fromkeys(("format", "json_mode", "json_schema", "schema"), "response_format"),
    **dict.fromkeys(("max_output_tokens", "n_predict"), "max_tokens"),
    **dict.fromkeys(("reasoning", "think", "thinking"), "enable_thinking"),
    **dict.fromkeys(("model", "model_name"), "model_path"),
    "context_window": "n_ctx",
}


class Option:
    """Marks a keyword in a table as one whose value is checked and kept."""

    def __init__(self, default: Any = None, *, checked: Any = None, **bounds: Any) -> None:
        """`checked` is the type to convert it to, if not its own. `bounds` are Pydantic's."""
        self.checked = checked
        self.field = Field(default, **bounds)


class Checked(BaseModel):
    """The checked value of each keyword of a table that has an `Option`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    if TYPE_CHECKING:

        def __init__(self, **values: Any) -> None: ...

        def __getattr__(self, name: str) -> Any: ...

    def given(self) -> dict[str, Any]:
        """The options that were passed, whatever their values."""
        return {name: getattr(self, name) for name in self.model_fields_set}


def marked(table: type, kind: type[_Mark]) -> Iterator[tuple[str, Any, _Mark]]:
    """The name, type and mark of each keyword of a `TypedDict` that has a mark of this kind."""
    for name, hint in get_type_hints(table, include_extras=True).items():
        if get_origin(hint) is Annotated and isinstance(mark := get_args(hint)[1], kind):
            yield name, get_args(hint)[0], mark


def model_of(table: type) -> Any:
    fields: dict[str, Any] = {
        name: (option.checked or hint, option.field) for name, hint, option in marked(table, Option)
    }
    return create_model(table.__name__, __base__=Checked, **fields)


def parse_options(kind: type[_Options], given: Mapping[str, Any]) -> _Options:
    """Builds `kind`, with errors that name the argument."""
    refuse_unknown(given, kind.model_fields)
    try:
        return kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        raise InvalidRequestError(
            f"{name}={given.get(str(name))!r:.80} is not valid: {first['msg']}."
        ) from None


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    names = list(known)
    for name in given:
        if name not in names:
            meant = _meant(name, names)
            hint = f" Did you mean {meant!r}?" if meant else ""
            raise InvalidRequestError(f"Unknown argument {name!r}.{hint}")


def _meant(name: str, known: list[str]) -> str | None:
    """Another library's name for a known one, or a slip of the hand. A shared word is neither."""
    if name in _ELSEWHERE:
        return _ELSEWHERE[name] if _ELSEWHERE[name] in known else None
    return next(iter(difflib.get_close_matches(name[:80], known, n=1, cutoff=0.8)), None)
