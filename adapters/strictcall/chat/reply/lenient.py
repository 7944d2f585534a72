"""Reads what a model writes with no grammar, as a person would read it.

The text may break the syntax, and may stop anywhere. One rule settles most of it: a quote or a
closing tag ends a value only if what follows it can follow a value.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import regex

from strictcall import exact_json
from strictcall.chat.dialect import SLOT, Dialect, Notation
from strictcall.chat.reply.escapes import unescape
from strictcall.schema import Schema
from strictcall.schema.shapes import Object

Path = tuple[str | int, ...]
Pattern = regex.Pattern[str]

_MAX_DEPTH = 100
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False}
_CONSTANTS["None"] = None
_SPACE = r"(?:\s|//[^\n]*\n)*+"
_GAP = regex.compile(r"(?:[\s,]|//[^\n]*\n)*+")
_BLANK = regex.compile(r"\s*")
_QUOTED_KEY = r""""(?P<key>(?:[^"\\\n]|\\.)*+)"|'(?P<key>[^'\n]*+)'"""
_KEY = regex.compile(rf"(?:{_QUOTED_KEY}|(?P<key>[^\W\d][\w.-]*+))\s*+[:=]")
_MARKED_KEY = regex.compile(
    r"(?P<key>[^{}\[\],<\n]+?):(?=\s*(?:[<\[{\d-]|[tT]rue|[fF]alse|null|None))"
)
_CLOSERS = r"[}\])]++[ ]*+[,\n<`\[]"
_AFTER_MEMBER = regex.compile(
    rf"{_SPACE}(?:,?{_SPACE}(?:(?:{_QUOTED_KEY})\s*+:|{_CLOSERS})|,\s*+\n\s*+\w++\s*+:)"
)
_AFTER_BARE_MEMBER = regex.compile(r"\s*+(?:[}\]\n]|//|,\s*+(?:[\"'}]|[^\W\d][\w.:-]*:))")
_AFTER_ITEM = regex.compile(
    rf"{_SPACE}(?:,{_SPACE}(?:[\"'\[{{\d-]|[tT]rue\b|[fF]alse\b|null\b|None\b)|,?{_SPACE}{_CLOSERS})"
)
_AFTER_BARE_ITEM = regex.compile(r"\s*+(?:[}\]),\n]|//)")
_AFTER_ROOT = regex.compile(r"[ .]*+[\n<]")
_AFTER_BARE_ROOT = regex.compile(r"[ .]*+[\n<]|[.,;!] ")
_GROUPED = regex.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)")
_ATOMS = regex.compile(r"\{(?:key|name|id|index)\}|\w+|\S")
_TAG_KEY = r"""(?:"(?P<key>(?:[^"\\\n]|\\.)*+)"|(?P<key>[^"<>=\n(){},]+?))"""
_NAME = regex.compile(r"[\w./-]+(?=[^\w./-])")


@dataclass(eq=False)
class Node:
    """A value, and where it stands in the text."""

    start: int
    kind: Literal["scalar", "object", "array"] = "scalar"
    scalar: Any = None
    children: list[tuple[str | int, "Node"]] = field(default_factory=list)
    # Just past the value and its closing tag.
    end: int = 0
    # Whether the text shows its end. If not, more text may change it.
    closed: bool = False
    # Set for a number, a constant or a word without quotes.
    bare: bool = False
    # Set for an object or array whose members are tags.
    tagged: bool = False
    # Set for an object or array that goes on with what is no member.
    broken: bool = False
    # Set for an argument that has no key.
    positional: bool = False
    # Where the space before it begins.
    lead: int = 0

    @property
    def value(self) -> Any:
        if self.kind == "object":
            return {str(key): child.value for key, child in self.children}
        return [child.value for _, child in self.children] if self.kind == "array" else self.scalar


def read_document(
    text: str,
    start: int,
    schema: Schema,
    dialect: Dialect | None,
    conversation: str,
    *,
    ended: bool,
) -> Node:
    """Reads a call's arguments in `dialect`, or with none an answer. `ended`: no text follows."""
    reader = _Reader(readable(text), schema, dialect, conversation, ended)
    if dialect and dialect.tags:
        return reader.tags(start, ())
    if schema.root.types <= {"object", "array"}:
        # Words or a code fence may come first.
        opener = regex.compile(r"""[\[{]""").search(text, start)
        if opener and not text.startswith('"', reader.skip(start)):
            start = opener.start()
            if opener[0] == "{" and schema.root.types == {"array"}:
                return reader.items_without_brackets(start)
    return reader.value(start, (), _AFTER_ROOT, _AFTER_BARE_ROOT)


def read_name(text: str, start: int, dialect: Dialect, names: Sequence[str]) -> str | None:
    """The tool that the first call after `start` names, once its name is whole."""
    leads = [loosely(spelling.partition("{name}")[0]) for spelling in dialect.call_opens]
    patterns = [rf"{lead}\s*" if lead else r"(?=[\w./-]+[({<\n])" for lead in leads]
    patterns.append(r"""["'](?:name|function|tool)["']\s*:\s*["']""")
    found = regex.compile("|".join(patterns)).search(text, start)
    if found is None:
        return None
    for name in sorted(names, key=len, reverse=True):
        rest = text[found.end() :]
        if rest.startswith(name) and regex.match(r"[^\w./-]", rest[len(name) :]):
            return name
    word = _NAME.match(text, found.end())
    return word[0] if word else None


def readable(text: str) -> str:
    """With a mark for each byte that is no character, so that offsets stay as they are."""
    return regex.sub(r"[\udc80-\udcff]", "\ufffd", text)


def loosely(markup: str) -> str:
    """A regex for `markup` with any spacing and either kind of quote."""
    parts = []
    for atom in _ATOMS.findall(markup):
        if atom == "{key}":
            parts.append(_TAG_KEY)
        elif SLOT.fullmatch(atom):
            parts.append(r"[\w.-]*")
        else:
            parts.append("[\"']" if atom in "\"'" else regex.escape(atom))
    return r"\s*".join(parts)


class _Reader:
    def __init__(
        self, text: str, schema: Schema, dialect: Dialect | None, conversation: str, ended: bool
    ) -> None:
        self._text = text
        self._schema = schema
        self._dialect = dialect
        self._notation = dialect.notation if dialect else Notation()
        self._conversation = conversation
        self._ended = ended

    def skip(self, at: int, pattern: Pattern = _BLANK) -> int:
        found = pattern.match(self._text, at)
        return found.end() if found else at

    def value(self, at: int, path: Path, after_quote: Pattern, after_word: Pattern) -> Node:
        start, text, notation = self.skip(at), self._text, self._notation
        node, first = Node(start, lead=at), text[start : start + 1]
        is_tuple = first == "(" and "array" in self._schema.types_at(path)
        if notation.raw and text.startswith(notation.quote, start):
            self._marked_string(node, notation.quote)
        elif (first in ("{", "[") or is_tuple) and len(path) < _MAX_DEPTH:
            node.kind = "object" if first == "{" else "array"
            self._members(node, path)
        elif first in ('"', "'"):
            self._string(node, after_quote)
        else:
            self._bare(node, after_word)
        return node

    def items_without_brackets(self, start: int) -> Node:
        """Objects one after the other, or one that holds the list under a key of its own."""
        node, at = Node(start, "array", lead=start), start
        while self._text.startswith("{", at):
            index = len(node.children)
            item = self.value(at, (index,), _AFTER_ITEM, _AFTER_BARE_ITEM)
            node.children.append((index, item))
            node.end, at = item.end, self.skip(item.end, _GAP)
        node.closed = self._ended or at < len(self._text)
        if len(members := node.children[0][1].children) == len(node.children) == 1:
            key, inner = members[0]
            if inner.kind == "array" and not self._schema.types_at((0, key)):
                return inner
        return node

    def _members(self, node: Node, path: Path) -> None:
        text, at = self._text, node.start + 1
        while (at := self.skip(at, _GAP)) < len(text):
            if text[at] in "}])":
                node.end, node.closed = at + 1, True
                return
            step: str | int = len(node.children)
            followers = (_AFTER_ITEM, _AFTER_BARE_ITEM)
            if node.kind == "object":
                key = (_MARKED_KEY if self._notation.raw else _KEY).match(text, at, partial=True)
                if key is None:
                    node.end, node.closed, node.broken = len(text), True, True
                    return
                if key.partial:
                    break
                step, at = unescape(key["key"], ""), key.end()
                followers = (_AFTER_MEMBER, _AFTER_BARE_MEMBER)
            child = self.value(at, (*path, step), *followers)
            node.children.append((step, child))
            if not child.closed:
                break
            at = child.end
        self._leave_open(node)

    def _leave_open(self, node: Node) -> None:
        node.end, node.closed = len(self._text), self._ended

    def _follows(self, pattern: Pattern, at: int) -> Literal["yes", "no", "maybe"]:
        found = pattern.match(self._text, at, partial=True)
        if found is None:
            return "no"
        return "maybe" if found.partial and not self._ended else "yes"

    def _string(self, node: Node, follower: Pattern) -> None:
        text, quote = self._text, self._text[node.start]
        close, verdict = len(text), "no"
        for mark in regex.compile(rf"(?s)\\.|{quote}").finditer(text, node.start + 1):
            if mark[0] == quote and (verdict := self._follows(follower, mark.end())) != "no":
                close = mark.start()
                break
        if verdict == "no" and self._ended and (last := text.rfind(quote)) > node.start:
            # Words follow the value, or it ends in a backslash.
            close = last
        node.scalar = unescape(text[node.start + 1 : close], self._conversation)
        node.end, node.closed = min(close + 1, len(text)), verdict == "yes" or self._ended

    def _marked_string(self, node: Node, marker: str) -> None:
        content, found, _ = self._text[node.start + len(marker) :].partition(marker)
        node.scalar, node.closed = content, bool(found) or self._ended
        node.end = node.start + len(marker) + len(content) + len(found)

    def _bare(self, node: Node, follower: Pattern) -> None:
        text, at, depth = self._text, node.start, 0
        grouped = _GROUPED.match(text, at)
        if grouped and grouped[0] in self._conversation:
            at = grouped.end()
        verdict = "no"
        while at < len(text):
            if not depth and (verdict := self._follows(follower, at)) != "no":
                break
            depth = max(0, depth + (text[at] in "([{") - (text[at] in ")]}"))
            at += 1
        word = text[node.start : at].strip()
        if follower is _AFTER_BARE_MEMBER and word.count('"') == 1:
            # The closing quote lacks its opening one.
            word = word.removesuffix('"')
        node.scalar, node.bare = bare_value(word), True
        # In a list, digits after a comma may yet turn out to be a part of this number.
        may_grow = regex.fullmatch(r",\d{0,3}", text[at:]) and exact_json.is_number(node.scalar)
        node.end, node.closed = at, (verdict == "yes" and not may_grow) or self._ended
        if at == node.start and text[at : at + 1] not in ("", ",", "}", "]", ")"):
            node.end += 1

    def tags(self, start: int, path: Path) -> Node:
        assert self._dialect
        text, syntax = self._text, _tag_syntax(self._dialect)
        node = Node(start, "object", tagged=True, lead=start)
        ending = syntax.closing if path else syntax.ending
        at = start if path else self.skip(start, syntax.start)
        # As in Python, an argument may go by its position.
        positions = _declared_keys(self._schema) if self._dialect.keywords else []
        by_position = _tag_syntax(self._dialect, positional=True) if positions else syntax
        while True:
            closer = ending.match(text, at, partial=True)
            opener = syntax.opening.match(text, at, partial=True)
            if closer and not closer.partial:
                node.end, node.closed = closer.end(), True
                break
            if opener and not opener.partial:
                key, value_at, positions = opener["key"].strip(), opener.end(), []
            elif not (closer or opener) and len(node.children) < len(positions):
                key, value_at = positions[len(node.children)], self.skip(at, _GAP)
            else:
                node.end, node.broken = len(text), not (closer or opener)
                node.closed = node.broken or self._ended
                break
            is_item = key == syntax.item and "array" in self._schema.types_at(path)
            node.kind = "array" if is_item else "object"
            step = len(node.children) if is_item else key
            child = self._tag_value(value_at, (*path, step), by_position if positions else syntax)
            child.positional = bool(positions)
            node.children.append((step, child))
            if not child.closed:
                self._leave_open(node)
                break
            at = child.end
        return node

    def _tag_value(self, at: int, path: Path, syntax: "_TagSyntax") -> Node:
        assert self._dialect and self._dialect.tags
        text, tags = self._text, self._dialect.tags
        if tags.quoted:
            node = self.value(at, path, syntax.after_text, syntax.after_word)
            node.end = self.skip(node.end, syntax.closing) if tags.close else node.end
            return node
        types = self._schema.types_at(path)
        if tags.item and types & {"object", "array"} and syntax.opening.match(text, at):
            return self.tags(at, path)
        node, close, verdict = Node(at, lead=at), None, "no"
        for close in syntax.closing.finditer(text, at):
            if (verdict := self._follows(syntax.after_text, close.start())) != "no":
                break
        if close is None or (verdict == "no" and not self._ended):
            content, node.end = text[at:], len(text)
        else:
            content, node.end = (
                text[at : close.start()] + _leading_space(close[0]),
                close.end(),
            )
        content = content.removeprefix(syntax.padding[0]).removesuffix(syntax.padding[1])
        if tags.wrapper and content.startswith(tags.wrapper[0]):
            content = content.removeprefix(tags.wrapper[0]).removesuffix(tags.wrapper[1])
        node.scalar, node.closed = content, verdict == "yes" or self._ended
        if types != {"string"} and node.closed:
            self._give_type(node, path, types)
        return node

    def _give_type(self, node: Node, path: Path, types: frozenset[str]) -> None:
        """Unquoted text is a string only if it is no value of another type."""
        content = node.scalar.strip()
        if content.startswith(("{", "[")):
            start = self._text.index(content, node.start)
            inner = _Reader(
                self._text[: start + len(content)],
                self._schema,
                self._dialect,
                self._conversation,
                True,
            ).value(start, path, _AFTER_ROOT, _AFTER_BARE_ROOT)
            if inner.kind in types or "string" not in types:
                node.start, node.kind, node.children = start, inner.kind, inner.children
                node.broken = inner.broken
        elif "string" not in types or (content and not isinstance(bare_value(content), str)):
            node.scalar, node.bare = bare_value(content.strip("\"'")), True


@dataclass(frozen=True)
class _TagSyntax:
    start: Pattern
    opening: Pattern
    closing: Pattern
    # What ends the arguments.
    ending: Pattern
    # What may stand after a value: its closing tag, and then another tag or the end.
    after_text: Pattern
    after_word: Pattern
    # The whitespace that the tags put around a value.
    padding: tuple[str, str]
    item: str | None


@functools.lru_cache(32)
def _tag_syntax(dialect: Dialect, *, positional: bool = False) -> _TagSyntax:
    tags = dialect.tags
    assert tags
    spellings = dict.fromkeys((tags.open, *dict(tags.typed).values()))
    separator = rf"\s*{loosely(tags.separator)}\s*"
    closing = rf"\s*{loosely(tags.close.replace('{key}', '{name}'))}"
    # Where the key is the tag's name, a closing tag would pass for an opening one.
    opening = f"(?!{closing})" if tags.close else ""
    opening += f"(?:{'|'.join(map(loosely, spellings))})"
    ending = rf"(?:{separator})?\s*(?:{loosely(tags.end)}|{loosely(tags.empty)})"
    ending += rf"\s*{loosely(dialect.call_close)}"
    followers = f"{separator}{opening}" + (f"|{closing}" if tags.item else "")
    if positional:
        followers += rf"""|{separator}["'\[{{\d-]"""
    # A bracket is common in a string, so it ends the call only before what can follow a call.
    section_close = loosely(dialect.section_close)
    after_call = rf"[ ]*(?:{section_close}[ ]*[\n<]|[\n<]|,\s*[\w.: -]+\()" * dialect.keywords
    return _TagSyntax(
        start=regex.compile(rf"\s*{loosely(tags.start)}"),
        opening=regex.compile(rf"(?:{separator})?\s*{opening}"),
        closing=regex.compile(closing),
        ending=regex.compile(ending),
        after_text=regex.compile(f"{closing}(?:{followers}|{ending}{after_call})"),
        after_word=regex.compile(f"{closing}(?:{followers}|{ending})"),
        padding=(tags.open[len(tags.open.rstrip()) :], _leading_space(tags.close)),
        item=tags.item,
    )


def _declared_keys(schema: Schema) -> list[str]:
    objects = [shape for shape in schema.root.shapes if isinstance(shape, Object)]
    return [member.name for member in objects[0].members] if len(objects) == 1 else []


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def bare_value(word: str) -> Any:
    """A number or constant if it is one, and else the word. No word at all is null."""
    if not word or word in _CONSTANTS:
        return _CONSTANTS.get(word)
    with contextlib.suppress(ValueError, RecursionError):
        if exact_json.is_number(number := exact_json.loads(word)):
            return number
    return word
