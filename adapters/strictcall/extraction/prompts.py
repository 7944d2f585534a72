"""What the model is asked about a piece."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from strictcall.errors import InvalidRequestError
from strictcall.example_answers import checked_answers
from strictcall.examples import Examples
from strictcall.extraction.locations import WORD
from strictcall.messages import Message
from strictcall.outputs.types import JsonSchema, as_output
from strictcall.schema import Schema, schema_of
from strictcall.schema.read import walk


def _question(text: str, what: str, fields: str, instructions: str = "") -> Message:
    listed = f" Fields: {fields}." if fields else ""
    asked = f"Extract every {what} from the text.{listed} {instructions}".strip()
    return Message("user", f"Text:\n{text}\n\n{asked} If the text has none, answer [].")


# Without these, a small model makes an item of every sentence. They are cached, being first.
_EXAMPLES = (
    _question(
        "The hall was cold that week. The piano was tuned on Monday. Nobody used the stage. "
        "The caretaker fixed a window. The harp was tuned on Friday.",
        "Tuning (The tuning of an instrument)",
        "instrument, day",
    ),
    Message(
        "assistant",
        json.dumps(
            [{"instrument": "piano", "day": "Monday"}, {"instrument": "harp", "day": "Friday"}]
        ),
    ),
    _question(
        "The choir met in the evening. The director spoke about the new seats. "
        "A student carried the chairs upstairs twice.",
        "Flight (A booked flight)",
        "passenger, destination, price",
    ),
    Message("assistant", "[]"),
)
# Their words that say nothing of where a value came from.
_COMMON_WORDS = "a about an answer from has if in of on text that the was"
_EXAMPLE_WORDS = {
    word for message in _EXAMPLES for word in WORD.findall(message.content.lower())
}.difference(_COMMON_WORDS.split())


class Questions:
    def __init__(self, item_type: Any, instructions: str) -> None:
        if not isinstance(instructions, str):
            raise InvalidRequestError(f"instructions must be a string, not {instructions!r:.80}.")
        item = schema_of(str) if item_type is str else as_output(item_type)
        if not isinstance(item, Schema):
            raise InvalidRequestError(
                f"extract takes a Python type or a JSON Schema, not {item_type!r:.80}."
            )
        self.item = item
        self._item_type = item_type
        self.items = self.array()
        about = walk.top(item.json_schema)
        self._what = str(about.get("title") or "item")
        if description := " ".join(str(about.get("description", "")).split()).rstrip("."):
            self._what += f" ({description})"
        self._fields = ", ".join(about.get("properties", ()))
        self._instructions = instructions.strip()

    def array(self, most: int | None = None) -> Schema:
        item_type = self._item_type
        if isinstance(item_type, JsonSchema | Mapping):
            closed = not isinstance(item_type, JsonSchema) or item_type.closed
            limit = {"maxItems": most} if most else {}
            return schema_of(_array_of(self.item.json_schema) | limit, closed)
        items = list[item_type]  # type: ignore[valid-type]
        return schema_of(Annotated[items, Field(max_length=most)] if most else items)

    def for_items(self, text: str, *, examples: bool = True) -> tuple[Message, ...]:
        question = _question(text, self._what, self._fields, self._instructions)
        return (*_EXAMPLES, question) if examples else (question,)

    def as_examples(self, given: Any) -> Examples:
        """The user's pairs of a text and its items, with each text asked about as a piece is."""
        pairs = [
            (text, items if isinstance(items, list) else [items])
            for text, items in Examples.of(given)
        ]
        # Here an error can still quote the user's own text.
        checked_answers(Examples(pairs), self.items)
        return Examples((self.for_items(text)[-1].content, items) for text, items in pairs)

    def is_from_examples(self, written: str, text: str) -> bool:
        """Whether what the model wrote of `text` has a word that only the examples gave it."""
        borrowed = _EXAMPLE_WORDS.intersection(WORD.findall(written.lower()))
        given = f"{text} {self._instructions} {self.item.json_schema}".lower()
        return bool(borrowed.difference(WORD.findall(given)))

    def whether_any(self, text: str) -> tuple[Message, ...]:
        fields = f", with {self._fields}" if self._fields else ""
        asked = f"{self._instructions} Does the text above mention any {self._what}{fields}?"
        return (Message("user", f"{text}\n\n{asked.strip()} Answer Yes or No."),)


def _array_of(schema: dict[str, Any]) -> dict[str, Any]:
    """Its definitions stay at the top, and its other references follow it down."""
    outer = {key: schema[key] for key in ("$schema", "$id", *walk.DEFINITIONS) if key in schema}
    inner = {key: part for key, part in schema.items() if key not in outer}
    array: dict[str, Any] = _moved({**outer, "type": "array", "items": inner})
    return array


def _moved(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_moved, part))
    if not isinstance(part, dict):
        return part
    moved = {key: _moved(inner) for key, inner in part.items()}
    if isinstance(target := part.get("$ref"), str):
        start, *steps = target.split("/")
        if start == "#" and not (steps and steps[0] in walk.DEFINITIONS):
            moved["$ref"] = "/".join(["#", "items", *steps])
    return moved
