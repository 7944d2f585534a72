"""A model's reply syntax as data. The grammar and the parser both come from it."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from strictcall import exact_json
from strictcall._pickles import stored
from strictcall.errors import InvalidRequestError
from strictcall.exact_json import load_arguments
from strictcall.messages import ToolCall

MARKER = re.compile(r"<[^<>\s]{1,60}>|\[/?[A-Z][A-Z_ ]{2,40}\]")
SLOT = re.compile(r"\{(name|id|index)\}")
# The characters that the model may write in a slot that is not the tool's name.
SLOT_CHARACTERS = {"id": "[A-Za-z0-9_-]", "index": "[0-9]"}

_ATOM = re.compile(rf"{MARKER.pattern}|\{{(?:name|id|index|key)\}}|[^\W\d]+|\d+|.", re.DOTALL)

# A keyword argument's name that holds one of these is written as a JSON string.
NOT_IN_KEYWORDS = tuple("\"'(),=\n")


def fill(text: str, **slots: str) -> str:
    return SLOT.sub(lambda found: slots.get(found[1], found[0]), text)


def atoms(text: str) -> list[str]:
    return _ATOM.findall(text)


def common_prefix(left: str, right: str) -> str:
    return "".join(_shared(atoms(left), atoms(right)))


def common_suffix(left: str, right: str) -> str:
    return "".join(reversed(_shared(reversed(atoms(left)), reversed(atoms(right)))))


def trigger(opening: str) -> str:
    """The start of `opening` that tells it from prose: up to the end of its first marker."""
    found = MARKER.search(opening)
    return opening[: found.end()] if found else opening


def _shared(left: Iterable[str], right: Iterable[str]) -> list[str]:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    return [atom for atom, _ in pairs]


@stored
@dataclass(frozen=True)
class Notation:
    """How lists, objects and the strings inside them are written. The default is JSON."""

    comma: str = ", "
    colon: str = ": "
    # `"` for JSON, `'` for Python, or a marker that encloses raw text, with keys left bare.
    quote: str = '"'
    # Whether each item stands on a line of its own.
    indented: bool = False
    sorted_keys: bool = False

    @property
    def raw(self) -> bool:
        return self.quote not in ('"', "'")

    def write(self, value: Any) -> str:
        if isinstance(value, dict):
            members = (
                (key if self.raw else self.write(key)) + self.colon + self.write(item)
                for key, item in self.members(value)
            )
            return "{" + self.comma.join(members) + "}"
        if isinstance(value, list):
            return "[" + self.comma.join(map(self.write, value)) + "]"
        if isinstance(value, str) and self.raw:
            return self.quote + value + self.quote
        return repr(value) if self.quote == "'" else exact_json.dumps(value, ensure_ascii=False)

    def members(self, value: dict[str, Any]) -> list[tuple[str, Any]]:
        keys = sorted(value, key=str.lower) if self.sorted_keys else value
        return [(key, value[key]) for key in keys]


@stored
@dataclass(frozen=True)
class Tags:
    """Arguments that are written one by one, as `open`, the value and `close`.

    `{key}` stands for the argument's name.
    """

    open: str
    close: str = ""
    separator: str = ""
    # What stands before the first argument, after the last, and in place of none.
    start: str = ""
    end: str = ""
    empty: str = ""
    # Pairs of a JSON type and its own spelling of `open`.
    typed: tuple[tuple[str, str], ...] = ()
    # Whether strings have the notation's quotes. If not, they run up to `close`.
    quoted: bool = False
    # What may enclose an unquoted string, such as a CDATA section.
    wrapper: tuple[str, str] | None = None
    # If set, lists and objects are tags too, and this is the key of a list's items.
    item: str | None = None

    def opening(self, key: str, kind: str) -> str:
        return dict(self.typed).get(kind, self.open).replace("{key}", key)

    def closing(self, key: str) -> str:
        return self.close.replace("{key}", key)

    @property
    def value_end(self) -> str:
        """The part of `close` that is the same for every key."""
        return self.close.partition("{key}")[0]

    @property
    def nested_open(self) -> str:
        """After this in an unquoted string, `close` may be a part of it. Empty if it never is."""
        found = re.fullmatch(r"\s*</([^<>{}]+)>\s*", self.close)
        return f"<{found[1]}" if found and not (self.quoted or self.item) else ""

    def sequels(self, closer: str) -> tuple[str, ...]:
        """How a call can go on after an argument, if `closer` ends the arguments."""
        opens = (self.open, *dict(self.typed).values())
        starts = (self.separator + it.partition("{key}")[0] for it in opens)
        return tuple(dict.fromkeys((*starts, self.end + closer, self.empty + closer)))

    def followers(self, closer: str) -> str:
        """The characters that can come right after a value, if `closer` ends the arguments."""
        return (self.close + self.separator)[:1] + (self.close + self.end + closer)[:1]


@dataclass(frozen=True)
class Dialect:
    """The syntax of a model's replies. Provisional: its fields may change between releases.

    Calls are `section_open`, then `call_open`, the arguments and `call_close` for each, with
    `separator` between them, then `section_close`. `{name}` stands for the tool's name, and `{id}`
    and `{index}` for a label and a number that the model chooses.
    """

    name: str
    call_open: str
    call_close: str = ""
    # None if a reply holds one call at most.
    separator: str | None = None
    section_open: str = ""
    section_close: str = ""
    # What the model may still write before its end-of-generation token.
    trailer: str = ""
    # Other spellings of `call_open`.
    variants: tuple[str, ...] = ()
    # None if the arguments are one object in `notation`.
    tags: Tags | None = None
    notation: Notation = Notation()
    # What opens and closes a block of reasoning.
    reasoning: tuple[str, str] | None = None
    # What encloses a text answer, and what leads from one to calls (None if nothing can).
    answer_open: str = ""
    answer_close: str = ""
    interlude: str | None = ""
    # False for the generic dialect, which is nobody's own syntax.
    native: bool = True
    # How the dialect was found.
    origin: str = dataclasses.field(default="given by the caller", compare=False)

    def __post_init__(self) -> None:
        pairs = (self.variants, self.reasoning or ())
        if not all(isinstance(pair, tuple) for pair in pairs) or len(pairs[1]) not in (0, 2):
            raise InvalidRequestError("A dialect's variants are a tuple, and its reasoning a pair.")
        if not all(isinstance(text, str) for text in self.markup()):
            raise InvalidRequestError("A dialect's markers must be strings.")
        if not all("{name}" in spelling for spelling in self.call_opens):
            raise InvalidRequestError("A dialect's call_open and variants must hold {name}.")
        if not (self.answer_open or self.section_open or self.call_open != "{name}"):
            raise InvalidRequestError("A dialect needs more than a name to open a call.")
        if self.tags and not (
            "{key}" in self.tags.open and (self.tags.value_end or self.tags.quoted)
        ):
            raise InvalidRequestError("Tags need {key} in open, and either a close or quotes.")
        if self.reasoning and not all(marker.strip() for marker in self.reasoning):
            raise InvalidRequestError("A dialect's reasoning markers cannot be blank.")

    @property
    def call_opens(self) -> tuple[str, ...]:
        """Every spelling of `call_open`."""
        return (self.call_open, *self.variants)

    @property
    def keywords(self) -> bool:
        """Whether arguments are written as in a call in Python."""
        return bool(self.tags and self.tags.quoted and not self.notation.raw)

    def spell_key(self, key: str) -> str:
        """An argument's name as a call writes it."""
        odd = not key or any(char in key for char in NOT_IN_KEYWORDS)
        return json.dumps(key, ensure_ascii=False) if self.keywords and odd else key

    def write_calls(self, calls: Sequence[ToolCall]) -> str:
        """The text of these calls, with the section around them."""
        written = (self.write_call(call, index) for index, call in enumerate(calls))
        return self.section_open + (self.separator or "").join(written) + self.section_close

    def write_call(self, call: ToolCall, index: int = 0) -> str:
        """The text of one call, which stands at `index` in its reply."""
        value = load_arguments(call.arguments)
        arguments = self.notation.write(value)
        if tags := self.tags:
            members = self._write_tags(tags, self.notation.members(value))
            arguments = tags.start + members + tags.end if value else tags.empty
        slots = {"name": call.name, "id": call.id, "index": str(index)}
        return fill(self.call_open, **slots) + arguments + fill(self.call_close, **slots)

    def _write_tags(self, tags: Tags, members: list[tuple[str, Any]]) -> str:
        def write(value: Any) -> str:
            if tags.item and isinstance(value, dict):
                return self._write_tags(tags, self.notation.members(value))
            if tags.item and isinstance(value, list):
                return self._write_tags(tags, [(tags.item, item) for item in value])
            if isinstance(value, str) and not tags.quoted:
                return value
            return self.notation.write(value)

        return tags.separator.join(
            tags.opening(self.spell_key(key), json_type(value)) + write(value) + tags.closing(key)
            for key, value in members
        )

    def inside_answer(self) -> "Dialect":
        """This dialect as it goes on once `answer_open` has been written."""
        if self.interlude is None:
            return dataclasses.replace(self, answer_open="")
        opening = self.interlude + self.section_open
        return dataclasses.replace(self, answer_open="", interlude="", section_open=opening)

    def markup(self) -> Iterator[str]:
        """Every fixed text that a reply may hold."""
        yield from (*self.call_opens, self.call_close, self.separator or "", self.trailer)
        yield from (self.section_open, self.section_close, self.notation.quote)
        yield from (self.answer_open, self.answer_close, self.interlude or "")
        yield from self.reasoning or ()
        if tags := self.tags:
            yield from (tags.open, tags.close, tags.separator, tags.start, tags.end, tags.empty)
            yield from (*dict(tags.typed).values(), *(tags.wrapper or ()))


def json_type(value: Any) -> str:
    if isinstance(value, Decimal):
        return "number"
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else kinds.get(type(value), "object")
