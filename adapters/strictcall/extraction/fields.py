"""What the model is asked about a whole document, or about one field of its record."""

from collections.abc import Iterable, Mapping
from typing import Any

from strictcall import pointer
from strictcall.errors import ContextOverflowError
from strictcall.example_answers import checked_answers
from strictcall.examples import Examples
from strictcall.messages import Message
from strictcall.outputs.types import JsonSchema
from strictcall.schema import Schema, schema_of
from strictcall.schema.check.places import Place
from strictcall.schema.read import walk

# With these, the top level may have fields that its "properties" do not list.
_OTHER_FIELDS = ("allOf", "anyOf", "oneOf", "if", "patternProperties", "additionalProperties")


class RecordQuestion:
    """It asks for one value of a schema."""

    def __init__(self, schema: Schema, instructions: str) -> None:
        self.schema = schema
        about = walk.top(schema.json_schema)
        names = list(walk.part(about, "properties"))
        listed = f" Fields: {', '.join(names)}." if len(names) > 1 else ""
        # Told to write null for what is not stated, a small model writes it for everything.
        self._asked = (
            f"Extract the {_described(about.get('title') or 'record', about)} from the text."
            f"{listed} {instructions}"
        ).strip()

    def about(self, text: str) -> tuple[Message, ...]:
        return (Message("user", f"Text:\n{text}\n\n{self._asked}"),)

    def as_examples(self, given: Iterable[Any]) -> Examples:
        pairs = Examples.of(given)
        # Here an error can still quote the user's own text.
        checked_answers(pairs, self.schema)
        return Examples((self.about(text)[0].content, answer) for text, answer in pairs)


class RecordField:
    """One field at the top of a record, as it is asked for in a long document."""

    def __init__(self, schema: Schema, name: str, closed: bool) -> None:
        self.name = name
        self.path = pointer.step(name)
        self.is_list = "array" in Place(schema, (name,)).types
        self._closed = closed
        self._root = schema.enforced_schema
        self._own = walk.top(self._root)["properties"][name]
        own = self._resolved(self._own)
        self._about = {"title": name}
        if "description" in own:
            self._about["description"] = own["description"]
        self.query = f"{name} {own.get('title', '')} {own.get('description', '')}"
        branches = [self._resolved(it) for it in own.get("anyOf", [own])]
        branches = [it for it in branches if it.get("type") != "null"]
        self._array = branches[0] if len(branches) == 1 else {}
        self.is_unique = bool(self._array.get("uniqueItems"))
        if self.is_list:
            is_plain = Place(schema, (name,)).types <= {"array", "null"}
            if not (is_plain and self._resolved(self._array.get("items"))):
                raise _too_long(f"{name!r} is not a list of one type")
            if "prefixItems" in self._array:
                raise _too_long(f"{name!r} is a tuple")
        else:
            nodes = walk.nodes(self._with_definitions({"allOf": [self._own]}))
            if any("items" in node and "type" in node for node in nodes):
                raise _too_long(f"{name!r} has a list inside it")

    def item_type(self) -> JsonSchema:
        item = self._resolved(self._array["items"])
        about = self._about | item if "properties" in item else item | self._about
        return JsonSchema(self._with_definitions(about), self._closed)

    def alone(self) -> Schema:
        """An object of only this field, which may be null."""
        properties = {self.name: {"anyOf": [self._own, {"type": "null"}]}}
        top = {"type": "object", "properties": properties, "required": [self.name]}
        whole = self._with_definitions(self._about | top | {"additionalProperties": False})
        return schema_of(whole, self._closed)

    def _resolved(self, part: Any) -> dict[str, Any]:
        if not isinstance(part, dict):
            return {}
        if target := walk.target(self._root, part.get("$ref")):
            return target | {key: it for key, it in part.items() if key != "$ref"}
        return part

    def _with_definitions(self, part: dict[str, Any]) -> dict[str, Any]:
        outer = {
            key: self._root[key] for key in ("$schema", *walk.DEFINITIONS) if key in self._root
        }
        whole = walk.without_unused(outer | part)
        starts = tuple(f"#/{key}/" for key in walk.DEFINITIONS)
        for node in walk.nodes(whole):
            if isinstance(target := node.get("$ref"), str) and not target.startswith(starts):
                raise _too_long(f"{self.name!r} refers to {target!r:.80}, which is no definition")
        return whole


def fields_in(schema: Schema, closed: bool) -> list[RecordField]:
    top = walk.top(schema.json_schema)
    if not walk.part(top, "properties") or any(top.get(key) for key in _OTHER_FIELDS):
        raise _too_long("the schema is not one object with a fixed set of fields")
    return [RecordField(schema, name, closed) for name in top["properties"]]


def _described(title: str, about: Mapping[str, Any]) -> str:
    description = " ".join(str(about.get("description", "")).split()).rstrip(".")
    return f"{title} ({description})" if description else title


def _too_long(cause: str) -> ContextOverflowError:
    return ContextOverflowError(
        f"The document does not fit the context, and cannot be read field by field: {cause}. "
        "Raise n_ctx, or give the schema plain fields and lists at its top."
    )
