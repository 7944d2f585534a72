"""The output types that users name, and the one interface that they all come to."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from strictcall.grammar.rules import Rule
from strictcall.grammar.schema import schema_of


@dataclass(frozen=True)
class JsonSchema:
    """JSON that matches `schema`.

    With `closed`, an object that lists properties gets no others unless it says so.
    """

    schema: Mapping[str, Any]
    closed: bool = True


class Output(Protocol):
    """A constraint on the text of a reply."""

    @property
    def key(self) -> Hashable:
        """Equal for outputs with equal rules."""

    @property
    def typed(self) -> bool:
        """False if a part of the text is still of use, so that a chat may return it cut off."""

    @property
    def json_schema(self) -> dict[str, Any] | None:
        """What the prompt shows the model."""

    def rule(self) -> Rule: ...

    def load(self, text: str) -> Any:
        """The value of a whole text, or `InvalidResultError`. It may run users' validators."""


def as_output(output_type: Any) -> Output | None:
    """None stands for free text."""
    if output_type is None or output_type is str:
        return None
    if isinstance(output_type, JsonSchema):
        return schema_of(output_type.schema, output_type.closed)
    return schema_of(output_type)
