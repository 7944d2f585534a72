"""What the model is asked about a whole document, or about one field of its record."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from strictcall import exact_json, pointer
from strictcall.documents.document import as_document, images_of
from strictcall.errors import ContextOverflowError
from strictcall.example_answers import checked_answers
from strictcall.examples import Examples
from strictcall.extraction.locations import WORD
from strictcall.extraction.mentions import DATE
from strictcall.messages import Message, Reply
from strictcall.outputs.types import JsonSchema
from strictcall.schema import Schema, schema_of
from strictcall.schema.check.places import Place
from strictcall.schema.read import walk

# With these, the top level may have fields that its "properties" do not list.
_OTHER_FIELDS = ("allOf", "anyOf", "oneOf", "if", "patternProperties", "additionalProperties")
# Asked for a "number", a small model gives the first that it sees. "invoice_number" is clear.
_VAGUE = {"number", "no", "nr", "num", "id"}
# The keywords beside which a key can be renamed.
_PLAIN = {"$schema", "type", "title", "description", "properties", "required", *walk.DEFINITIONS}
# The share of a description's words that makes an answer a copy of it.
_ECHO = 0.8
_BEFORE_TEXT = "Text:\n"
_WORD_BREAK = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])")


class RecordQuestion:
    """It asks for one value of a schema."""

    def __init__(self, schema: Schema, instructions: str, closed: bool = True) -> None:
        self._own = schema
        self._keys = _clearer_keys(schema.enforced_schema)
        self.schema = _with_keys(schema, self._keys, closed) if self._keys else schema
        about = walk.top(self.schema.json_schema)
        names = list(walk.part(about, "properties"))
        listed = f" Fields: {', '.join(names)}." if len(names) > 1 else ""
        # Told to write null for what is not stated, a small model writes it for everything.
        self._asked = (
            f"Extract the {_described(about.get('title') or 'record', about)} from the text."
            f"{listed} {instructions}"
        ).strip()

    def about(self, text: str) -> tuple[Message, ...]:
        scans = images_of(as_document(text), len(_BEFORE_TEXT))
        return (Message("user", f"{_BEFORE_TEXT}{text}\n\n{self._asked}", images=scans),)

    def as_examples(self, given: Iterable[Any]) -> Examples:
        pairs = Examples.of(given)
        # Here an error can still quote the user's own text.
        checked_answers(pairs, self._own)
        return Examples(
            (self.about(text)[0].content, _renamed(answer, self._keys)) for text, answer in pairs
        )

    def with_own_keys(self, reply: Reply) -> Reply:
        """As if the model had been asked with the schema's own names."""
        if not self._keys:
            return reply
        own = {asked: name for name, asked in self._keys.items()}

        def moved(path: str) -> str:
            keys = pointer.keys(path)
            return pointer.from_path((*(own.get(it, it) for it in keys[:1]), *keys[1:]))

        return dataclasses.replace(
            reply,
            text=exact_json.dumps(_renamed(exact_json.loads(reply.text), own), ensure_ascii=False),
            confidences={moved(path): it for path, it in (reply.confidences or {}).items()},
            conflicts=tuple(dataclasses.replace(it, path=moved(it.path)) for it in reply.conflicts),
        )


class RecordField:
    """One field at the top of a record, as it is asked for in a long document."""

    def __init__(self, schema: Schema, name: str, closed: bool) -> None:
        self.name = name
        self.path = pointer.step(name)
        types = Place(schema, (name,)).types
        self.is_list = "array" in types
        self.is_number = bool(types & {"number", "integer"})
        title, words = _words(str(walk.top(schema.json_schema).get("title") or "")), _words(name)
        # As in "invoice total".
        self.label = words if " " in words or words == title else f"{title} {words}".strip()
        self._choices = Place(schema, (name,)).choices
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
        self.is_date = all(it.get("format") in ("date", "date-time") for it in branches)
        self._array = branches[0] if len(branches) == 1 else {}
        self.is_unique = bool(self._array.get("uniqueItems"))
        # A small model lists objects, and ends a list of plain values at once. So each is asked
        # for as an object with this one key.
        self.item_key: str | None = None
        if self.is_list:
            is_plain = types <= {"array", "null"}
            if not (is_plain and self._resolved(self._array.get("items"))):
                raise _too_long(f"{name!r} is not a list of one type")
            if "prefixItems" in self._array:
                raise _too_long(f"{name!r} is a tuple")
            if not (item_types := Place(schema, (name, 0)).types) & {"object", "array"}:
                self.item_key = "name" if item_types <= {"string", "null"} else "value"
        else:
            nodes = walk.nodes(self._with_definitions({"allOf": [self._own]}))
            if any("items" in node and "type" in node for node in nodes):
                raise _too_long(f"{name!r} has a list inside it")

    def may_be_in(self, text: str) -> bool:
        return not self.is_date or bool(DATE.search(text))

    def item_type(self) -> JsonSchema:
        item = self._resolved(self._array["items"])
        if self.item_key:
            item = _object_of(self.item_key, item)
        about = self._about | item if "properties" in item else item | self._about
        return JsonSchema(self._with_definitions(about), self._closed)

    def is_echo(self, value: Any) -> bool:
        """A small model may answer with the field's description."""
        described = set(WORD.findall(str(self._about.get("description", "")).lower()))
        if not isinstance(value, str) or len(described) < 3 or value in self._choices:
            return False
        return len(described.intersection(WORD.findall(value.lower()))) >= _ECHO * len(described)

    def alone(self, *, nullable: bool = True, described: bool = True) -> Schema:
        """An object of only this field."""
        own, about = self._own, self._about
        if not described:
            own = {key: it for key, it in self._resolved(own).items() if key != "description"}
            about = {"title": self.name}
        own = {"anyOf": [own, {"type": "null"}]} if nullable else own
        whole = self._with_definitions(about | _object_of(self.name, own))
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


class FieldQuestion(RecordQuestion):
    """It asks for one field in a few lines."""

    def __init__(self, field: RecordField, instructions: str, *, nullable: bool) -> None:
        super().__init__(field.alone(nullable=nullable), instructions)
        self._asked = f"What is the {field.label}? {instructions}".strip()


def plain_fields_in(schema: Schema, closed: bool) -> list[RecordField]:
    """Those at its top that can be asked for alone, and are no lists."""
    fields = []
    for name in walk.part(walk.top(schema.enforced_schema), "properties"):
        with contextlib.suppress(ContextOverflowError):
            fields.append(RecordField(schema, name, closed))
    return [field for field in fields if not field.is_list]


def fields_in(schema: Schema, closed: bool) -> list[RecordField]:
    top = walk.top(schema.json_schema)
    if not walk.part(top, "properties") or any(top.get(key) for key in _OTHER_FIELDS):
        raise _too_long("the schema is not one object with a fixed set of fields")
    return [RecordField(schema, name, closed) for name in top["properties"]]


def _object_of(name: str, value: Any) -> dict[str, Any]:
    top = {"type": "object", "properties": {name: value}, "required": [name]}
    return top | {"additionalProperties": False}


def _clearer_keys(root: dict[str, Any]) -> dict[str, str]:
    """For each field whose name says little without its record's, the key that the model sees."""
    title, names = _words(str(root.get("title") or "")), walk.part(root, "properties")
    starts = tuple(f"#/{key}/" for key in walk.DEFINITIONS)
    targets = (node["$ref"] for node in walk.nodes(root) if isinstance(node.get("$ref"), str))
    is_plain = root.keys() - _PLAIN <= {"additionalProperties"}
    if not (title and is_plain and all(it.startswith(starts) for it in targets)):
        return {}
    keys = {name: f"{title} {name}".replace(" ", "_") for name in names if name.lower() in _VAGUE}
    return {name: key for name, key in keys.items() if key not in names and title != name.lower()}


def _with_keys(schema: Schema, keys: Mapping[str, str], closed: bool) -> Schema:
    root = schema.enforced_schema
    required = [keys.get(name, name) for name in root.get("required", ())]
    renamed = {"properties": _renamed(root["properties"], keys), "required": required}
    return schema_of(root | renamed, closed)


def _renamed(value: Any, keys: Mapping[str, str]) -> Any:
    return {keys.get(name, name): it for name, it in value.items()} if keys else value


def _words(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).lower().strip()


def _described(title: str, about: Mapping[str, Any]) -> str:
    description = " ".join(str(about.get("description", "")).split()).rstrip(".")
    return f"{title} ({description})" if description else title


def _too_long(cause: str) -> ContextOverflowError:
    return ContextOverflowError(
        f"The document does not fit the context, and cannot be read field by field: {cause}. "
        "Raise n_ctx, or give the schema plain fields and lists at its top."
    )
