"""The grammar of one call's arguments, in a dialect's notation."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Hashable, Iterator

from strictcall.chat.dialect import NOT_IN_KEYWORDS, Dialect, Notation, Tags
from strictcall.chat.reply.layout import literal_start
from strictcall.grammar.rules import (
    EMPTY,
    Intersection,
    Lexeme,
    Pattern,
    Repeat,
    Rule,
    Text,
    Through,
    concat,
    either,
)
from strictcall.outputs.types import Output
from strictcall.schema import Schema, Writer
from strictcall.schema.shapes import Array, Constant, Number, Object, Shape, String, Value
from strictcall.schema.solve.prune import reachable
from strictcall.schema.solve.value_sets import Check
from strictcall.tools import Tool

# llguidance takes minutes to count longer text while it also keeps a closer out of it.
_LONGEST_EXACT = 512
_ANY = Pattern("(?s:.*)")
_INDENT = Pattern(r"\n[ \t]{0,48}")
# A key that the schema does not list stops short of whatever could be markup.
_NOT_IN_BARE_KEYS = tuple("{}[],<\n")
_NOT_IN_TAGS = tuple('"<>\n')


def arguments_rule(dialect: Dialect, tool: Tool) -> Rule:
    notation = dialect.notation
    if tool.ordered:
        notation = dataclasses.replace(notation, sorted_keys=False)
    writer = _AnyOrderWriter()
    if dialect.tags:
        writer = _TagWriter(notation, dialect.tags, dialect)
    elif notation != Notation():
        writer = _NotationWriter(notation, lenient=notation.quote != '"')
    return tool.schema.rule(writer)


def answer_rule(output: Output) -> Rule:
    return output.rule(_AnyOrderWriter()) if isinstance(output, Schema) else output.rule()


def answer_key(output: Output) -> Hashable:
    """Equal for outputs with an equal `answer_rule`."""
    return ("answer", output.key)


def checked_after(dialect: Dialect, schema: Schema) -> tuple[Check, ...]:
    """What validation enforces instead of the grammar, where `schema` is that of a tool."""
    tags, values = dialect.tags, reachable(schema.root)
    if not tags or dialect.keywords:
        return schema.checked_after
    if not (tags.quoted or tags.item):
        # Strings inside lists and objects have quotes.
        values = [value for shape in schema.root.shapes for value in shape.children()]
    checks = set(schema.checked_after)
    for value in values:
        for keyword in filter(None, map(_length_left_over, value.shapes)):
            nodes = [term.node for term in value.slot]
            for node in nodes:
                nodes += [it for it in node.children(in_place=True) if it not in nodes]
            checks |= {Check(keyword, node.path) for node in nodes if keyword in node.keywords}
    return tuple(sorted(checks, key=lambda check: (check.path, check.keyword)))


def _length_left_over(shape: Shape) -> str | None:
    """The bound on an unquoted string that `_NotationWriter.raw` does not hold it to."""
    if not isinstance(shape, String) or shape.choices or (shape.most or 0) <= _LONGEST_EXACT:
        return None
    if not _is_free(dataclasses.replace(shape, least=0, most=None)):
        return "maxLength"
    return "minLength" if shape.least else None


def optional(rule: Rule) -> Rule:
    return Repeat(rule, 0, 1)


class _AnyOrderWriter(Writer):
    """Optional members may come anywhere, so that passing one over does not lose it.

    Required ones keep their order: their keys are then forced, and one can lead up to the next.
    """

    def members(
        self,
        shape: Object,
        separator: Rule | str,
        any_order: bool = False,
        member: Callable[[String, Value], Rule] | None = None,
        sort: bool = False,
    ) -> Rule:
        return super().members(shape, separator, True, member, sort)


class _NotationWriter(_AnyOrderWriter):
    """`lenient` takes Python's constants beside JSON's: templates mix the two."""

    def __init__(self, notation: Notation, *, lenient: bool) -> None:
        comma = concat(",", either(" ", _INDENT)) if notation.indented else notation.comma
        super().__init__(comma, notation.colon)
        self._notation = notation
        self._lenient = lenient
        self._pad = optional(_INDENT) if notation.indented else EMPTY

    def constant(self, value: bool | None) -> Rule:
        return either(json.dumps(value), str(value)) if self._lenient else super().constant(value)

    def string(self, shape: String) -> Rule:
        quote = self._notation.quote
        if self._notation.raw:
            return concat(quote, self.raw(shape, quote))
        return either(*(self.quoted(shape, mark) for mark in dict.fromkeys('"' + quote)))

    def raw(self, shape: String, closer: str, without: tuple[str, ...] = ()) -> Rule:
        if shape.choices is not None:
            # The parser knows the choices, so they may hold the closer.
            return Lexeme(either(*(choice + closer for choice in shape.choices)))
        if shape.most is None or shape.most <= _LONGEST_EXACT:
            return super().raw(shape, closer, without)
        unbounded = dataclasses.replace(shape, most=None)
        if _is_free(dataclasses.replace(unbounded, least=0)):
            return Through(closer, f"(?s:.{{{shape.least},{shape.most}}})")
        # Validation still holds the value to its length.
        return super().raw(unbounded, closer, without)

    def member(self, key: String, value: Value) -> Rule:
        if self._notation.raw:
            bare = self._bare_key(key, self._notation.colon, _NOT_IN_BARE_KEYS)
            return concat(bare, self.value(value))
        return super().member(key, value)

    def array(self, shape: Array) -> Rule:
        return concat("[", self._pad, self.items(shape, self.comma), self._pad, "]")

    def object(self, shape: Object, any_order: bool = False) -> Rule:
        members = (self.members(shape, self.comma, any_order, sort=it) for it in self._sorts(shape))
        return concat("{", self._pad, either(*members), self._pad, "}")

    def _sorts(self, shape: Object) -> tuple[bool, ...]:
        """Templates that sort keys do not do so at every depth."""
        names = [member.name.lower() for member in shape.members]
        return (False, True) if self._notation.sorted_keys and names != sorted(names) else (False,)

    def _bare_key(self, key: String, closer: str, without: tuple[str, ...]) -> Rule:
        if key.choices is not None:
            return Lexeme(concat(either(*key.choices), closer))
        return self.raw(dataclasses.replace(key, least=max(key.least, 1)), closer, without)


class _TagWriter(_NotationWriter):
    def __init__(self, notation: Notation, tags: Tags, dialect: Dialect) -> None:
        super().__init__(notation, lenient=not (tags.quoted and notation.quote == '"'))
        self._dialect = dialect
        self._tags = tags
        self._followers = tags.followers(literal_start(dialect.call_close))
        self._sequels = tags.sequels(literal_start(dialect.call_close))

    def root(self, value: Value, any_order: bool) -> Rule:
        objects = (shape for shape in value.shapes if isinstance(shape, Object))
        return either(*(self._arguments(shape, any_order) for shape in objects))

    def _arguments(self, shape: Object, any_order: bool) -> Rule:
        tags = self._tags
        if not (shape.members or shape.extras):
            return concat(tags.empty)
        members = self._tagged(shape, functools.partial(self._tag, outermost=True), any_order)
        if any(member.required for member in shape.members):
            return concat(tags.start, members, tags.end)
        return concat(optional(concat(tags.start)), members, either(tags.end, tags.empty))

    def _tagged(self, shape: Object, tag: Callable[[String, Value], Rule], any_order: bool) -> Rule:
        separator, sorts = self._tags.separator, self._sorts(shape)
        return either(*(self.members(shape, separator, any_order, tag, it) for it in sorts))

    def _tag(self, key: String, value: Value, *, outermost: bool = False) -> Rule:
        tags = self._tags
        end, repeats_key, after_key = tags.close.partition("{key}")
        if outermost and key.choices and len(key.choices) == 1:
            end, repeats_key = tags.closing(key.choices[0]), ""
        by_opening: dict[str, list[Shape]] = {}
        for shape in value.shapes:
            kinds = (shape.type, "integer") if shape.type == "number" else (shape.type,)
            for opening in dict.fromkeys(tags.opening("{key}", kind) for kind in kinds):
                by_opening.setdefault(opening, []).append(shape)
        options = []
        for opening, shapes in by_opening.items():
            before, _, after = opening.partition("{key}")
            bodies = (self._body(shape, end) for shape in shapes)
            tag = concat(before, self._tag_key(key, after))
            # An inner tag is one lexeme, so that it runs beside a string in the same place.
            options.append(concat(tag if outermost else Lexeme(tag), either(*bodies)))
        return concat(either(*options), self._tag_key(key, after_key) if repeats_key else "")

    def _tag_key(self, key: String, closer: str) -> Rule:
        tags, dialect = self._tags, self._dialect
        if key.choices is not None:
            return Lexeme(concat(either(*map(dialect.spell_key, key.choices)), closer))
        if dialect.keywords:
            quoted = Lexeme(concat(self.quoted(key), closer))
            return either(self._bare_key(key, closer, NOT_IN_KEYWORDS), quoted)
        # Where the key is the tag's name, a slash would make a closing tag of it.
        without = (*_NOT_IN_TAGS, "/") if "<{key}" in tags.open else _NOT_IN_TAGS
        return self._bare_key(key, closer, _NOT_IN_BARE_KEYS if tags.quoted else without)

    def _body(self, shape: Shape, end: str) -> Rule:
        return self.later((shape, end), lambda: either(*self._spellings(shape, end)))

    def _spellings(self, shape: Shape, end: str) -> Iterator[Rule]:
        """Each way to write a value, with `end` after it."""
        tags = self._tags
        if isinstance(shape, String) and not tags.quoted:
            inner_tag = (tags.open.partition("{key}")[0],) if tags.item else ()
            yield (plain := self.raw(shape, end, inner_tag + (tags.wrapper or ())[:1]))
            if tags.nested_open and all(self._sequels) and _is_free(shape):
                opened = Intersection((plain, concat(_ANY, tags.nested_open, _ANY)))
                yield concat(opened, self.later(end, lambda: self._past_closers(shape, end)))
            if tags.wrapper and not isinstance(plain, Through):
                opener, closer = tags.wrapper
                yield Lexeme(concat(opener, self.raw(shape, closer + end)))
        elif isinstance(shape, String) and self._notation.quote == "'" and _is_free(shape):
            yield concat(either(*map(self._loosely_quoted, "'\"")), end)
        elif isinstance(shape, Constant | Number) and end:
            # One lexeme, so that it runs beside a string that starts alike.
            yield Lexeme(concat(self.shape(shape), end))
        elif isinstance(shape, Object) and tags.item:
            yield concat(self._tagged(shape, self._tag, False), Lexeme(Text(end)))
        elif isinstance(shape, Array) and tags.item:
            key = String((tags.item,))
            items = self.items(shape, tags.separator, lambda it: self._tag(key, it))
            yield concat(items, Lexeme(Text(end)))
        else:
            yield concat(self.shape(shape), end)

    def _past_closers(self, shape: String, end: str) -> Rule:
        """More of a string, after an `end` that no sequel follows and that is so a part of it.

        The lexer never backs up, so what may yet be a sequel is read as its characters are.
        """
        starts = {it[:size] for it in self._sequels for size in range(len(it))}
        starts = {it for it in starts if not it.startswith(self._sequels)}
        # Where `end` overlaps such a start, it is read in the same way.
        ends = {
            it[:size] + end
            for it in starts
            for size in range(len(it))
            if end.startswith(it[size:]) and not (it[:size] + end).startswith(self._sequels)
        }
        starts |= {it[:size] for it in ends for size in range(len(it))}
        known, rest = {*starts, *ends, *self._sequels}, self.raw(shape, end)
        options: list[Rule | str] = [*sorted(ends)]
        for start in sorted(starts):
            taken = [it[-1] for it in sorted(known) if it[:-1] == start and it]
            options.append(concat(start, Intersection((rest,), (concat(either(*taken), _ANY),))))
        return Repeat(either(*options), 1)

    def _loosely_quoted(self, quote: str) -> Rule:
        """Templates do not escape these strings, so a quote ends one only where it can end."""
        followers = "".join(map(re.escape, self._followers))
        escape = r"\\(?s:.)"
        inner = rf"[^{quote}\\]|{escape}|{quote}+([^{quote}\\{followers}]|{escape})"
        return Pattern(f"{quote}({inner})*{quote}+")


def _is_free(shape: String) -> bool:
    limits = (shape.least, shape.patterns, shape.banned, shape.excluded)
    return shape.choices is None and shape.most is None and not any(limits)
