"""Every error that strictcall raises, and its warnings."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from strictcall._pickles import stored


class StrictCallError(Exception):
    """The base of all strictcall errors."""

    index: int | None = None
    """In a batch, the position of the prompt that failed."""


class InvalidRequestError(StrictCallError, ValueError):
    """An argument is wrong. Nothing was generated and the model stays usable."""


class SchemaError(InvalidRequestError):
    """A schema is malformed, unsatisfiable or past a limit."""


class GrammarError(InvalidRequestError):
    """A regex or grammar does not compile, or the chosen backend cannot run it."""


class TemplateError(InvalidRequestError):
    """The chat template is missing, is broken or refuses the conversation."""


class ContextOverflowError(InvalidRequestError):
    """The prompt leaves no room for a reply in the context."""


class ModelLoadError(StrictCallError):
    """The model cannot be loaded."""


class ModelNotFoundError(ModelLoadError, FileNotFoundError):
    """The model file does not exist."""


class ModelClosedError(StrictCallError, RuntimeError):
    """The model was closed, or belongs to the process that this one was forked from."""


class GenerationError(StrictCallError, RuntimeError):
    """A request failed after it had started. `partial` holds the reply so far, if there is one."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial


@stored
class GrammarStepError(GrammarError, GenerationError):
    """A constraint compiled, but has a dead end or is too costly to follow."""


class TruncatedError(GenerationError):
    """A tool call or typed result was cut off by `max_tokens` or the end of the context."""


class RepetitionError(TruncatedError):
    """The model repeated itself without end in a tool call or typed result, and was stopped."""


class InvalidResultError(GenerationError):
    """The model found no value that passes validation."""


class ConflictError(GenerationError):
    """The model wanted a value or a tool that the request refuses, and no other may stand in."""

    def __init__(self, message: str, partial: Any = None, conflicts: Sequence[Any] = ()) -> None:
        super().__init__(message, partial)
        self.conflicts = tuple(conflicts)
        """Each has a `path`, `wanted`, `written` and `keyword`."""


class RequestTimeoutError(GenerationError):
    """The request ran past its `timeout`."""


class ArgumentWarning(UserWarning):
    """An argument of a class that strictcall replaces has no effect here."""


class ConflictWarning(UserWarning):
    """A value is valid, but is not the one that the model wanted to write."""


class ExtractionWarning(UserWarning):
    """`extract` failed on a piece of a document, and was stopped before it could raise that."""


class ShortenedWarning(UserWarning):
    """`on_length="close"` ended a value early. It is valid, but may say less than it should."""


# The server sets this for each request: its warnings are the client's, and may quote their text.
warning_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)
_warned: set[str] = set()
_NOT_THE_CALLER = {
    "contextlib",
    "langchain_core",
    "langchain_strictcall",
    "llama_index",
    "llama_index_instrumentation",
    "strictcall",
}


def warn_without_effect(name: str, reason: str) -> None:
    warn_once(f"{name} has no effect: {reason}.")


def warn_once(message: str, category: type[Warning] = ArgumentWarning) -> None:
    """Warns once per process, however the warning filters are set."""
    if listener := warning_listener.get():
        listener(message)
    elif message not in _warned:
        _warned.add(message)
        warn(message, category)


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Points at the nearest line that is neither ours nor a framework's."""
    if listener := warning_listener.get():
        listener(str(message))
        return
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
