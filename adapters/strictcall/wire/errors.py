"""What an error means over HTTP. Each format writes a `Failure` in its own shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from strictcall import errors
from strictcall.wire.conflicts import conflict_dict, read_conflict
from strictcall.wire.fields import Json

# The first that fits applies.
_KINDS: tuple[tuple[type[Exception], int, str | None], ...] = (
    (errors.ContextOverflowError, 400, "context_length_exceeded"),
    (errors.SchemaError, 400, "invalid_schema"),
    (errors.GrammarError, 400, "invalid_grammar"),
    (errors.InvalidRequestError, 400, None),
    (errors.RepetitionError, 422, "repetition"),
    (errors.TruncatedError, 422, "max_tokens_reached"),
    (errors.InvalidResultError, 422, "invalid_result"),
    (errors.ConflictError, 422, "schema_conflict"),
    (errors.RequestTimeoutError, 504, "timeout"),
    (errors.ModelClosedError, 503, "model_closed"),
    (errors.StrictCallError, 500, "generation_failed"),
)


@dataclass
class Failure(Exception):
    status: int
    code: str | None
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)
    # More members for the error's object.
    details: Json = field(default_factory=dict)


def as_failure(error: Exception) -> Failure | None:
    """None for an error that is a bug."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, RecursionError):
        error = errors.InvalidRequestError("The request is nested too deeply.")
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            # Clients would repeat a request that can only fail again.
            headers = {} if status == 503 else {"x-should-retry": "false"}
            return Failure(status, code, str(error), headers, _details(error))
    return None


def as_error(body: Any) -> errors.GenerationError | None:
    """The error of ours that an error's object stands for, where only it can say as much."""
    match body:
        case {"code": "schema_conflict", "message": message, "conflicts": list() as conflicts}:
            return errors.ConflictError(message, None, list(map(read_conflict, conflicts)))
        case {"code": "repetition", "message": message}:
            return errors.RepetitionError(message)
    return None


def _details(error: Exception) -> Json:
    if isinstance(error, errors.ConflictError):
        return {"conflicts": list(map(conflict_dict, error.conflicts))}
    return {}
