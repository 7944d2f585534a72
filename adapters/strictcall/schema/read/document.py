"""Reads a schema of any draft into a graph of checked nodes in the words of draft 2020-12."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.errors import SchemaError
from strictcall.pointer import step
from strictcall.schema.check.validation import accepted
from strictcall.schema.quotes import quote
from strictcall.schema.read import keywords
from strictcall.schema.read.formats import FORMATS
from strictcall.schema.read.keywords import MAX_DEPTH
from strictcall.schema.read.references import References, SchemaLocation, Scope

MAX_SUBSCHEMAS = 100_000
MAX_PATTERN = 20_000
# No context holds more, and the engines count in 32 bits.
_MAX_COUNT = 2**31 - 2


@dataclass(eq=False)
class Node:
    """One subschema. The subschemas among its keywords are nodes too."""

    path: str
    keywords: dict[str, Any] = field(default_factory=dict, repr=False)

    def children(self, in_place: bool = False) -> Iterator["Node"]:
        for key, value in self.keywords.items():
            if in_place and key not in keywords.IN_PLACE:
                continue
            if key in keywords.SCHEMA_LIST:
                yield from value
            elif key in keywords.SCHEMA_MAP:
                yield from value.values()
            elif isinstance(value, Node):
                yield value


TRUE = Node("#")
FALSE = Node("#", {"not": TRUE})
_ONLY_TYPE = {name: Node("#", {"type": [name]}) for name in keywords.TYPES}


def malformed(path: str, reason: str) -> SchemaError:
    return SchemaError(f"The schema is not valid at {path}: {reason}.")


class Document:
    def __init__(self, schema: Any, text: str) -> None:
        """`text` is the same schema as JSON."""
        declared = schema.get("$schema") if isinstance(schema, dict) else None
        self._old = bool(re.search(r"draft-0\d", str(declared)))
        # False once the schema is read as it was meant, and no longer to the letter of its draft.
        self.literal = True
        self.has_quotes = False
        dynamic = any(keyword in text for keyword in keywords.REFERENCES[1:])
        self._references = References(schema, self._old, dynamic)
        self._targets: dict[tuple[str, Scope], Node] = {}
        self._nodes: list[Node] = []
        self._waiting: list[tuple[Node, SchemaLocation]] = []
        root = self._target(self._references.root)
        while self._waiting:
            node, place = self._waiting.pop()
            node.keywords = self._read(place, 0).keywords
        self.targets = len(self._targets)
        self._skip_aliases()
        self._check_loops()
        self.root = aliased(root)

    def _target(self, place: SchemaLocation) -> Node:
        key = (place.path, place.scope)
        if key not in self._targets:
            self._targets[key] = node = self._new(place.path)
            self._waiting.append((node, place))
        return self._targets[key]

    def _new(self, path: str) -> Node:
        if len(self._nodes) == MAX_SUBSCHEMAS:
            raise SchemaError(f"The schema has more than {MAX_SUBSCHEMAS} subschemas, at {path}.")
        self._nodes.append(Node(path))
        return self._nodes[-1]

    def _read(self, place: SchemaLocation, depth: int) -> Node:
        checkpoint()
        schema, path = place.schema, place.path
        if isinstance(schema, bool):
            return TRUE if schema else FALSE
        if not isinstance(schema, dict):
            raise malformed(path, f"a schema is an object or a boolean, not {schema!r:.60}")
        if depth > MAX_DEPTH:
            raise SchemaError(f"The schema is nested more than {MAX_DEPTH} deep, at {path}.")
        if self._old and "$ref" in schema:
            schema = {key: schema[key] for key in ("$ref", "nullable") if key in schema}
        found = keywords.modernise(schema)
        nullable = found.pop("nullable", False) is True
        if nullable or (self._old and not _NEWER.isdisjoint(schema)):
            self.literal = False
        read = {key: self._keyword(place, key, value, depth) for key, value in found.items()}
        if read.get("format") not in FORMATS:
            read.pop("format", None)
        self.has_quotes |= read.get("format") == quote.FORMAT
        for key in keywords.REFERENCES[1:]:
            if key in read:
                read["allOf"] = [*read.get("allOf", ()), alias := self._new(path)]
                alias.keywords["$ref"] = read.pop(key)
        if not read:
            return TRUE
        if len(read) == 1 and len(read.get("type", ())) == 1:
            node = _ONLY_TYPE[read["type"][0]]
        else:
            node = self._new(path)
            node.keywords = read
        if nullable:
            plain, node = node, self._new(path)
            node.keywords["anyOf"] = [plain, _ONLY_TYPE["null"]]
        return node

    def _keyword(self, place: SchemaLocation, key: str, value: Any, depth: int) -> Any:
        path = f"{place.path}/{key}"

        def child(schema: Any, path: str) -> Node:
            return self._read(self._references.place(schema, path, place), depth + 1)

        if key in keywords.PLAIN:
            passes, wanted = keywords.PLAIN[key]
            if not passes(value):
                raise malformed(path, f"it must be {wanted}, not {place.schema.get(key)!r:.60}")
            if key == "pattern":
                _check_pattern(value, path)
            if key in ("required", "type"):
                return list(dict.fromkeys(value))
            return min(int(value), _MAX_COUNT) if key in keywords.COUNTS else value
        if key in keywords.ONE_SCHEMA:
            return child(value, path)
        if key in keywords.SCHEMA_LIST:
            if not isinstance(value, list) or not value:
                raise malformed(path, "it must be a list of one or more schemas")
            return [child(inner, f"{path}/{index}") for index, inner in enumerate(value)]
        if key in keywords.REFERENCES:
            found = isinstance(value, str) and self._references.find(key, value, place)
            if not found and (found := self._references.find_nearby(value, place)):
                self.literal = False
            if not found:
                reason = f"{value!r:.200} is not in the schema, and references are never fetched"
                raise malformed(path, reason)
            return self._target(found)
        if not isinstance(value, dict):
            raise malformed(path, "it must be an object of schemas")
        if key == "patternProperties":
            for pattern in value:
                _check_pattern(pattern, path)
        return {name: child(inner, path + step(name)) for name, inner in value.items()}

    def _skip_aliases(self) -> None:
        """Points each reference at the end of its chain, so that chains may be of any length."""
        for node in self._nodes:
            chain: dict[Node, None] = {}
            while "$ref" in node.keywords and (not chain or len(node.keywords) == 1):
                if node in chain:
                    raise malformed(node.path, _LOOP)
                chain[node] = None
                node = node.keywords["$ref"]
            for link in chain:
                link.keywords["$ref"] = node

    def _check_loops(self) -> None:
        heights: dict[Node, int | None] = {}

        def height(node: Node, depth: int) -> int:
            if node not in heights and depth <= 2 * MAX_DEPTH:
                heights[node] = None
                below = [height(child, depth + 1) for child in node.children(in_place=True)]
                heights[node] = max(below, default=0) + 1
            if (found := heights.get(node, depth)) is None:
                raise malformed(node.path, _LOOP)
            if found > 2 * MAX_DEPTH:
                raise SchemaError(
                    f"More than {2 * MAX_DEPTH} schemas extend one another, at {node.path}."
                )
            return found

        for node in self._targets.values():
            height(node, 0)


_LOOP = "its references lead back to it without describing a value"
# An old draft would ignore these, but whoever wrote them meant them.
_NEWER = frozenset(
    "const contains dependentRequired dependentSchemas if prefixItems propertyNames".split()
)


def aliased(node: Node) -> Node:
    target: Node = node.keywords["$ref"] if node.keywords.keys() == {"$ref"} else node
    return target


def _check_pattern(pattern: str, path: str) -> None:
    if len(pattern) > MAX_PATTERN:
        raise SchemaError(f"The pattern at {path} has more than {MAX_PATTERN} characters.")
    try:
        accepted(pattern)
    except ValueError as error:
        raise malformed(path, f"{pattern!r:.200} is not a regex: {error}") from None
