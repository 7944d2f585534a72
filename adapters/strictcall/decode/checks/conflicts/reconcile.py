"""Brings a value that the model wrote freely into its schema's form, as far as it has one."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.chat.reply.lenient import Node, read_document
from strictcall.coercion import Conventions, is_same, localized, means_absent, readings
from strictcall.messages import AMBIGUOUS
from strictcall.pointer import Path
from strictcall.schema import Schema
from strictcall.schema.check.places import Place, Refusal
from strictcall.schema.shapes import Object, String

# The keyword for a value that cannot be read, or cannot be written in the model's syntax.
SYNTAX = "syntax"


@dataclass(frozen=True)
class Unfinished:
    """The beginning of a value, or with None nothing of it. The model writes the rest."""

    beginning: Any = None


# Stands for a member that is best left out.
OMITTED = object()


class IntendedValue(NamedTuple):
    """A value that the model wanted, and that its place refuses."""

    path: Path
    value: Any
    refusal: Refusal


class Reconciler:
    def __init__(self, schema: Schema, conventions: Conventions, offset: int) -> None:
        """What ends before `offset` in the text has been accepted already."""
        self.refused: list[IntendedValue] = []
        self._schema = schema
        self._conventions = conventions
        self._offset = offset
        self._unfinished = 0

    def is_kept(self, node: Node) -> bool:
        return node.closed and node.end + node.bare <= self._offset

    def value(self, node: Node, path: Path) -> Any:
        place = Place(self._schema, path)
        if not place.types:
            return self._unknown(node, path)
        if node.kind not in ("scalar", *place.types):
            node = _unwrapped(node, path, place)
        if node.kind == "scalar":
            return self._scalar(node, path, place)
        if node.kind not in place.types or node.broken:
            unreadable = Refusal(SYNTAX, "it is not well formed")
            return self._refuse(path, node.value, place.refusal(node.value) or unreadable)
        before = self._unfinished
        value = (
            self._object(node, path, place) if node.kind == "object" else self._array(node, path)
        )
        if not node.closed:
            return self._leave(value)
        refusal = place.refusal(value) if self._unfinished == before else None
        # A repeated item is dropped where it is written, which loses nothing.
        if refusal and refusal.keyword != "uniqueItems":
            return self._refuse(path, node.value, refusal)
        return value

    def _array(self, node: Node, path: Path) -> Any:
        items = []
        for index, child in node.children:
            if not Place(self._schema, (*path, index)).types:
                refusal = Place(self._schema, path).refusal(node.value)
                self._refuse(path, node.value, refusal or Refusal("maxItems", "it is too long"))
                break
            items.append(child.value if self.is_kept(child) else self.value(child, (*path, index)))
        return items

    def _object(self, node: Node, path: Path, place: Place) -> dict[str, Any]:
        shape = max(place.objects, key=lambda shape: _fit(shape, node))
        declared = [member.name for member in shape.members]
        members: dict[str, Any] = {}
        for step, child in node.children:
            key = str(step)
            if self.is_kept(child):
                members[key] = child.value
                continue
            if not Place(self._schema, (*path, key)).types:
                key = next((it for it in declared if is_same(key, it, self._conventions)), key)
            if key not in members:
                members[key] = self.value(child, (*path, key))
            elif child.closed and child.value != members[key]:
                refusal = Refusal("properties", f"{key!r} is given twice")
                self.refused.append(IntendedValue((*path, key), child.value, refusal))
        members = {key: value for key, value in members.items() if value is not OMITTED}
        for member in shape.members:
            if member.required and member.name not in members:
                members[member.name] = self._missing((*path, member.name), known=node.closed)
        return members

    def _missing(self, path: Path, *, known: bool) -> Any:
        place = Place(self._schema, path)
        if not known:
            return self._leave()
        if place.nullable:
            return None
        if place.types == {"string"} and place.is_enum and len(place.choices) == 1:
            return place.choices[0]
        return self._refuse(path, None, Refusal("required", f"{path[-1]!r} is required"))

    def _unknown(self, node: Node, path: Path) -> Any:
        if node.value not in (None, "", [], {}):
            refusal = Refusal("additionalProperties", f"there is no key {path[-1]!r}")
            self.refused.append(IntendedValue(path, node.value, refusal))
        return OMITTED

    def _scalar(self, node: Node, path: Path, place: Place) -> Any:
        wanted = node.scalar
        refusal = place.refusal(wanted)
        if not node.closed:
            if place.takes_any_text and not node.bare:
                # The text may stop inside a character.
                return self._leave(wanted.rstrip("\ufffd"))
            return self._refuse(path, wanted, refusal) if refusal and wanted else self._leave()
        if refusal is None:
            return self._accepted(node, place)
        inner = _quoted_json(wanted)
        if isinstance(inner, dict) and place.objects and not path:
            return self._unquoted(wanted)
        if inner is not None and not place.refusal(inner):
            return inner
        for group in filter(None, self._readings(wanted, place)):
            if valid := [reading for reading in group if not place.refusal(reading)]:
                if len(group) > 1:
                    reason = f"{refusal.reason}, and {AMBIGUOUS}"
                    self.refused.append(
                        IntendedValue(path, wanted, refusal._replace(reason=reason))
                    )
                return _whole(valid[0], place)
            if exact_json.is_number(group[0]) and place.types & {"integer", "number"}:
                # "2,400" is refused for its size, and not for being text.
                refusal = place.refusal(group[0]) or refusal
        if means_absent(wanted) and (place.nullable or place.optional):
            return None if place.nullable else OMITTED
        return self._refuse(path, wanted, refusal)

    def _unquoted(self, text: str) -> Any:
        """An object that was written in a string is judged member by member, like any other."""
        inside = Reconciler(self._schema, self._conventions, 0)
        value = inside.value(read_document(text, 0, self._schema, None, "", ended=True), ())
        self.refused += inside.refused
        return self._leave(value.beginning) if isinstance(value, Unfinished) else value

    def _accepted(self, node: Node, place: Place) -> Any:
        """A valid value stays, unless the conversation shows that it stands for another."""
        value, conventions = node.scalar, self._conventions
        if place.nullable and value not in place.choices and says_nothing(value, conventions):
            return None
        own = localized(value, conventions)
        return _whole(value if place.refusal(own) else place.as_in_source(own), place)

    def _readings(self, wanted: Any, place: Place) -> list[list[Any]]:
        found = readings(
            wanted, place.choices, patterned=place.patterned, conventions=self._conventions
        )
        return list(found)

    def _refuse(self, path: Path, wanted: Any, refusal: Refusal) -> Unfinished:
        self.refused.append(IntendedValue(path, wanted, refusal))
        return self._leave()

    def _leave(self, beginning: Any = None) -> Unfinished:
        self._unfinished += 1
        return Unfinished(beginning)


def says_nothing(value: Any, conventions: Conventions) -> bool:
    """Whether a string is a word for absence that the conversation did not give."""
    if not (isinstance(value, str) and value.strip() and means_absent(value)):
        return False
    word = re.escape(value.strip())
    # Prompts speak of JSON's null, and that gives nobody the name.
    given = rf"""["']{word}["']|(?-i:N)ull""" if value.strip().lower() == "null" else word
    return not re.search(rf"(?i)(?<!\w)(?:{given})(?!\w)", conventions.text)


def _quoted_json(value: Any) -> Any:
    """The object or list in a string, as OpenAI's API has a call's arguments."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return exact_json.loads(value)
    return None


def _whole(value: Any, place: Place) -> Any:
    """5.0 is an integer to JSON Schema, and the grammar knows it as 5."""
    is_integer = exact_json.is_number(value) and "number" not in place.types
    return int(value) if is_integer else value


def _unwrapped(node: Node, path: Path, place: Place) -> Node:
    """The one value in `[12]`, or for a bare answer in `{"answer": 12, "reason": "I counted."}`."""
    if not node.closed or (node.kind == "object" and path):
        return node
    values = [child for _, child in node.children]
    if node.kind == "object" and len(values) > 1:
        values = [it for it in values if not _is_remark(it, place)]
    return values[0] if len(values) == 1 else node


def _is_remark(node: Node, place: Place) -> bool:
    """A sentence, where a name such as "Rio de Janeiro" may be the answer that the schema lacks."""
    words = node.scalar.split() if isinstance(node.scalar, str) else []
    plain = sum(word.islower() for word in words)
    is_sentence = plain > 2 or (plain > 0 and words[-1].endswith((".", "!", "?")))
    return is_sentence and place.refusal(node.scalar) is not None


def _fit(shape: Object, node: Node) -> tuple[int, int]:
    """Of the branches of a union, the one that knows most keys, and misses the fewest."""
    given = {key: child.scalar for key, child in node.children}
    known = missed = 0
    for member in shape.members:
        strings = (it for it in member.value.shapes if isinstance(it, String))
        choices = [choice for it in strings for choice in it.choices or ()]
        known += (member.name in given) + (given.get(member.name) in choices)
        missed += member.required and member.name not in given
    return known, -missed
