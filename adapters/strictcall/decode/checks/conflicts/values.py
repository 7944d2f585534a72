"""Compares a call's arguments, or an answer, with what the model was writing in their place."""

import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.chat.dialect import json_type
from strictcall.chat.reply.lenient import Node, read_document, readable
from strictcall.coercion import is_mentioned, is_same
from strictcall.decode.checks import Backtrack, Examining
from strictcall.decode.checks.conflicts import labels
from strictcall.decode.checks.conflicts.probe import Probe, bytes_of
from strictcall.decode.checks.conflicts.reconcile import (
    OMITTED,
    SYNTAX,
    IntendedValue,
    Reconciler,
    Unfinished,
)
from strictcall.decode.checks.conflicts.refusals import Refusals
from strictcall.decode.checks.conflicts.rewrite import ORDERS, Order, ValueWriter
from strictcall.decode.checks.conflicts.transcript import Transcript
from strictcall.decode.reader import Document
from strictcall.decode.values import ParsedValue
from strictcall.engine.job import Token
from strictcall.outputs.text import ChoiceOutput
from strictcall.pointer import Path
from strictcall.schema.check.places import Place, Refusal

# A value that is no string or container is known after so many tokens, or is none at all.
_LONGEST_WORD = 48
_LONGEST_PREAMBLE = 24
_MOST_LABELS = 2000
_WITHIN_A_NUMBER = b"0123456789.eE"
_CLAUSE_END = re.compile(r"[\n,;!]|\.(?!\d)")
_DECORATION = " \t\n\"'`*{}[]"


class _Level(NamedTuple):
    """A value on the way from the root to a place in the text."""

    path: Path
    node: Node


class ValueComparison:
    """Each method returns the way to a better text, and notes in `refusals` what has none."""

    def __init__(self, transcript: Transcript, document: Document, refusals: Refusals) -> None:
        # Set if the model's own text had ended the document before the override.
        self.found_nothing = False
        self._transcript = transcript
        self._plan = transcript.plan
        self._document = document
        self._refusals = refusals
        self._dialect = None if document.call is None else transcript.plan.dialect
        self._start = transcript.start_of(document)

    def at_override(self, own: Sequence[Token]) -> Examining:
        """`own` ends in the token that was masked. The smallest value around it is compared."""
        schema = self._document.schema
        with self._transcript.probe(own) as probe:
            if schema is None:
                return (yield from self._choice(probe))
            if self._dialect is None and self._is_preamble(probe):
                return None
            return (yield from self._compare(probe, None))

    def whole(self, own: Sequence[Token]) -> Examining:
        """Compares the whole document with the one that the model writes after `own`."""
        with self._transcript.probe(own) as probe:
            if probe.ended and not probe.text[self._start :].strip():
                return None
            if self._document.schema is None:
                return (yield from self._choice(probe))
            return (yield from self._compare(probe, 1))

    def at_runner_up(self, own: Sequence[Token]) -> Generator[None]:
        """A second choice counts only as a value of the conversation that is refused."""
        with self._transcript.probe(own) as probe:
            yield from probe.until(lambda: self._is_whole(probe, None), _LONGEST_WORD)
            levels = self._levels(probe, None)
        if levels and (last := levels[-1]).node.kind == "scalar" and last.node.closed:
            reconciler = self._reconciler(probe)
            reconciler.value(last.node, last.path)
            if reconciler.refused and is_mentioned(last.node.scalar, self._plan.conventions):
                self._refuse(reconciler.refused[0])

    def as_written(self, written: ParsedValue) -> Backtrack | None:
        """Reads a value again that has ended with no override."""
        if self._start is None:
            return None
        probe = self._transcript.so_far()
        levels = [_Level((), self._read(probe))]
        for depth, step in enumerate(written.path, 1):
            if (child := dict(levels[-1].node.children).get(step)) is None:
                return None
            levels.append(_Level(written.path[:depth], child))
        value = self._reconciler(probe).value(levels[-1].node, written.path)
        if value == written.value or value is OMITTED:
            return None
        return self._rewrite(probe, levels, value)

    def _is_preamble(self, probe: Probe) -> bool:
        """Whether the model would begin with words or a fence, where the caller demands a type."""
        assert self._document.schema
        written = self._transcript.text[self._start :]
        if written[: max(0, probe.offset - (self._start or 0))].strip():
            return False
        if not self._document.is_container:
            return Place(self._document.schema, ()).takes_any_text
        # A first token such as `[]` has decided more than the type.
        is_decided = any(closer in written for closer in "]}")
        return not (is_decided or probe.text[self._start :].lstrip().startswith(("[", "{")))

    def _compare(self, probe: Probe, depth: int | None) -> Examining:
        """`depth` limits how far down the compared value lies. The root is at 1."""
        while True:
            yield from probe.until(lambda: self._is_whole(probe, depth))  # noqa: B023
            if not (levels := self._levels(probe, depth)):
                self.found_nothing = True
                return None
            path, node = levels[-1]
            reconciler = self._reconciler(probe)
            value = reconciler.value(node, path)
            if value is not OMITTED:
                break
            depth = len(levels) - 1
        probe.close()
        if self._refusals.is_settled(self._document.call, path):
            return None
        for intended in reconciler.refused:
            self._refuse(intended)
        if value != Unfinished():
            return self._rewrite(probe, levels, value)
        if not reconciler.refused:
            return None
        self._refusals.settle(self._document.call, path, self._transcript.length)
        return (yield from self._choose_member(probe, levels))

    def _read(self, probe: Probe) -> Node:
        assert self._document.schema and self._start is not None
        schema, conversation = self._document.schema, self._plan.literal_text
        return read_document(
            probe.text, self._start, schema, self._dialect, conversation, ended=probe.ended
        )

    def _is_whole(self, probe: Probe, depth: int | None) -> bool:
        root = self._read(probe)
        if root.bare and self._document.is_container:
            return len(probe.tokens_between(root.start, len(probe.text))) > _LONGEST_PREAMBLE
        levels = self._levels(probe, depth, root)
        if not levels or levels[-1].node.closed:
            return True
        node = levels[-1].node
        return node.bare and len(probe.tokens_between(node.start, node.end)) > _LONGEST_WORD

    def _levels(self, probe: Probe, depth: int | None, root: Node | None = None) -> list[_Level]:
        """The values that span the place at which the two texts part."""
        offset, root = probe.offset, root or self._read(probe)
        goes_on = self._transcript.text[offset : offset + 1].isalnum()

        def spans(node: Node) -> bool:
            ends_later = offset < node.end + (node.bare and goes_on)
            # A missing key, like a wrong one, concerns the whole object.
            return node.lead + node.positional <= offset and (ends_later or not node.closed)

        if root.kind == "scalar" and self._document.is_container:
            return [] if root.bare else [_Level((), root)]
        if root.closed and root.kind != "scalar" and offset >= root.end and depth is None:
            return [] if not probe.ended else [_Level((), root)]
        levels = [_Level((), root)]
        # Inside a value of the wrong type, there is nothing to compare.
        while len(levels) != depth and self._is_begun(levels[-1].node, offset):
            path, node = levels[-1]
            inner = [_Level((*path, step), child) for step, child in node.children if spans(child)]
            if not inner:
                break
            levels += inner[:1]
        return levels

    @staticmethod
    def _is_begun(node: Node, offset: int) -> bool:
        return node.start < offset or (node.tagged and node.start == offset)

    def _reconciler(self, probe: Probe) -> Reconciler:
        assert self._document.schema
        return Reconciler(self._document.schema, self._plan.conventions, probe.offset)

    def _refuse(self, intended: IntendedValue) -> None:
        self._refusals.add(self._document.call, intended, self._transcript.length)

    def _rewrite(self, probe: Probe, levels: list[_Level], value: Any) -> Backtrack | None:
        assert self._document.schema
        path, node = levels[-1]
        # Nothing but the model's next token ends a number.
        longer = _WITHIN_A_NUMBER if exact_json.is_number(value) else b""
        texts = (self._text(probe, levels, value, order) for order in ORDERS)
        for text in dict.fromkeys(texts):
            if self._transcript.begins_with(text, unless_next=longer):
                return None
            if backtrack := self._transcript.backtrack_to(text, unless_next=longer):
                if longer:
                    self._refusals.settle(self._document.call, path, len(backtrack.kept))
                self._keep_own_tokens(probe, levels[-1])
                return backtrack
        refusal = Place(self._document.schema, path).refusal(node.value) if node.closed else None
        if not self._refusals.has_any_under(self._document.call, path):
            within = " within max_tokens" if self._plan.start else ""
            unwritable = Refusal(SYNTAX, f"the model's syntax has no way to write it{within}")
            self._refuse(IntendedValue(path, node.value, refusal or unwritable))
        self._refusals.settle(self._document.call, path, self._transcript.length)
        return None

    def _text(self, probe: Probe, levels: list[_Level], value: Any, order: Order) -> str:
        """The output as far as the last of `levels`, with `value` in its place."""
        assert self._document.schema and self._start is not None
        writer = ValueWriter(self._dialect, self._document.schema, order)
        path, node = levels[-1]
        begun = value.beginning if isinstance(value, Unfinished) else value
        kind = json_type(begun) if isinstance(begun, dict | list) else None
        reconciler = self._reconciler(probe)
        kept = sum(reconciler.is_kept(child) for _, child in node.children)
        if kind == node.kind and (kept or (node.tagged and not path)):
            members = list(begun.items() if isinstance(begun, dict) else enumerate(begun))
            rest: Any = dict(members[kept:])
            rest = Unfinished(rest) if begun is not value else rest
        elif path:
            rest = Unfinished({path[-1]: value})
            child, (path, node) = node, levels[-2]
            kept = [it for _, it in node.children].index(child)
        else:
            return probe.text[: self._start] + writer.whole(value)
        start = node.start if path else self._start
        cut = node.children[kept - 1][1].end if kept else start
        return probe.text[:cut] + writer.members(node, path, kept, rest)

    def _keep_own_tokens(self, probe: Probe, level: _Level) -> None:
        if self._plan.request.with_confidence and self._document.call is None:
            for path, node in _scalars(level):
                if node.end >= probe.offset:
                    self._refusals.own_tokens[path] = probe.tokens_between(node.lead, node.end)

    @property
    def _chooses_again(self) -> bool:
        raises = self._plan.request.options.on_conflict in ("raise", "tell")
        return self._document.is_result and not raises

    def _choose_member(self, probe: Probe, levels: list[_Level]) -> Examining:
        """For a label that an enum lacks, the likeliest one that it has."""
        assert self._document.schema
        path, node = levels[-1]
        place = Place(self._document.schema, path)
        members = [it for it in dict.fromkeys(place.choices) if not place.refusal(it)]
        is_label = place.is_enum and isinstance(node.scalar, str)
        if not (self._chooses_again and is_label and 1 < len(members) <= _MOST_LABELS):
            return None
        lead = self._text(probe, levels, Unfinished(""), "own")
        texts = [self._text(probe, levels, Unfinished(member), "own") for member in members]
        closer = self._text(probe, levels, members[0], "own")[len(texts[0]) :]
        ends = self._plan.vocabulary.tokens_starting(bytes_of(closer[:1]))
        index = yield from labels.likeliest(self._transcript, lead, texts, ends)
        text = texts[index] + closer
        return None if self._transcript.begins_with(text) else self._transcript.backtrack_to(text)

    def _choice(self, probe: Probe) -> Examining:
        """The first clause of the model's own text is its choice."""
        assert isinstance(self._document.output, ChoiceOutput) and self._start is not None
        options, start = list(self._document.output.values), self._start
        if self._refusals.is_settled(None, ()):
            return None

        def clause() -> str | None:
            text = probe.text[start:].lstrip(_DECORATION)
            ends = (found.end() for found in _CLAUSE_END.finditer(text))
            # An option may hold punctuation itself.
            end = next((it for it in ends if not _begins_any(text[:it], options)), None)
            return None if end is None else text[: end - 1]

        yield from probe.until(lambda: clause() is not None, _LONGEST_WORD)
        probe.close()
        self._refusals.settle(None, (), 0)
        wanted = readable(clause() or probe.text[start:]).strip(_DECORATION)
        spellings = (wanted, wanted.rpartition(":")[2].strip(_DECORATION))
        conventions, lead = self._plan.conventions, probe.text[:start]
        same = [it for it in options if any(is_same(own, it, conventions) for own in spellings)]
        chosen = next((option for option in same if option in spellings), same[0] if same else None)
        # It is no conflict if the same is written in the end.
        self._refuse(IntendedValue((), chosen or wanted, Refusal("enum", _none_of(options))))
        if chosen is None:
            if not (self._chooses_again and 1 < len(options) <= _MOST_LABELS):
                return None
            vocabulary = self._plan.vocabulary
            stops = [vocabulary.byte_tokens[it] for it in b".\n" if vocabulary.has_byte(it)]
            texts = [lead + option for option in options]
            chosen = options[
                (
                    yield from labels.likeliest(
                        self._transcript, lead, texts, [*vocabulary.ends, *stops]
                    )
                )
            ]
        longer = (it[len(chosen) :].encode()[:1] for it in options if it.startswith(chosen))
        text, following = lead + chosen, b"".join(longer)
        if self._transcript.begins_with(text, unless_next=following):
            return None
        return self._transcript.backtrack_to(text, unless_next=following)


def _scalars(level: _Level) -> Iterator[_Level]:
    if level.node.kind == "scalar":
        yield level
    for step, child in level.node.children:
        yield from _scalars(_Level((*level.path, step), child))


def _begins_any(text: str, options: Sequence[str]) -> bool:
    return any(option.casefold().startswith(text.casefold()) for option in options)


def _none_of(options: Sequence[str]) -> str:
    return f"it is not one of {list(options)!r:.300}"
