"""The grammar of a whole reply: reasoning, then calls or an answer.

llguidance's lexer never backs up, so wherever free text is possible, each marker that may end the
text is read by a lazy `Through`, which fires as soon as its marker is whole.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from strictcall.chat.dialect import MARKER, SLOT, SLOT_CHARACTERS, fill, trigger
from strictcall.chat.reply.argument_rule import answer_rule, arguments_rule, optional
from strictcall.chat.reply.layout import Layout, is_distinctive, literal_start, using_markers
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

_ANY = "(?s:.*)"
_PADDING = r"[ \n]{0,4}"
_LONGEST_SLOT = {"id": 48, "index": 5}


class _Branch(NamedTuple):
    # The text that commits the model to this branch.
    trigger: str
    rest: Rule


def reply_rule(layout: Layout) -> Rule:
    return _ReplyRule(layout).whole()


class _ReplyRule:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._dialect = dialect = layout.dialect
        self._bodies = {
            tool.name: concat(
                arguments_rule(dialect, tool), *_parts(fill(dialect.call_close, name=tool.name))
            )
            for tool in layout.tools
        }
        # The choice among the tools, by what follows the name. All calls share it.
        self._named: dict[str, Rule] = {}
        self._after_first_call = self._further_calls()

    def whole(self) -> Rule:
        layout, body = self._layout, self._body()
        if not self._dialect.reasoning or layout.thinking == "off":
            return body
        opener, closer = self._dialect.reasoning
        thought = concat(Through(closer, excluded=(Pattern(layout.mention_in_reasoning),)), body)
        if layout.thinking == "optional":
            blocks = [_branch(opener, thought)]
            blocks += [_branch(closer, body)] if layout.bare_closer else []
            return either(self._anchored(blocks), body)
        early = [branch for branch in self._calls("") if branch.trigger in layout.early_triggers]
        return either(thought, *_after(early, _PADDING))

    def _body(self) -> Rule:
        layout, opener = self._layout, self._dialect.answer_open
        if layout.may_answer and not opener and layout.output is None:
            return self._text()
        branches = list(self._calls(""))
        if layout.empty_answer_first and not layout.bracket:
            rests = (concat(*branch) for branch in self._calls(self._dialect.interlude or ""))
            branches.append(_branch(opener, either(*rests)))
        if not layout.may_answer:
            return self._anchored(branches)
        answer = self._text() if layout.output is None else answer_rule(layout.output)
        if layout.output and layout.answer_close:
            answer = concat(answer, optional(concat(layout.answer_close)))
        if layout.bracket:
            answer = self._or_prose(answer)
        if opener:
            return self._anchored([*branches, _branch(opener, answer)])
        if layout.padded and not layout.bracket:
            answer = concat(optional(Pattern(r"\n{1,4}")), answer)
        return either(self._anchored(branches), answer) if branches else answer

    def _or_prose(self, answer: Rule) -> Rule:
        """The typed answer, or free text that does not start with its bracket."""
        text = rf"[^\s\{self._layout.bracket}]{_ANY}"
        padded = concat(optional(Pattern(r"[ \n]{1,4}")), answer)
        if self._dialect.answer_open:
            return either(padded, self._text(f"{_PADDING}(?:{text})?"))
        # A call with no text before it has a branch of its own.
        return either(padded, self._text(_PADDING + text), EMPTY)

    def _text(self, regex: str = "") -> Rule:
        """Free text, and the calls that may follow it."""
        layout = self._layout.as_text
        close, lead = layout.answer_close, self._dialect.interlude or ""
        stops = list(self._calls(lead, layout)) if layout.calls_follow_text else []
        if close:
            # Where a call starts as an answer ends, the whitespace between commits to neither.
            after = (it.removeprefix(close) for it in layout.openings(lead) if it.startswith(close))
            spaces = [text.removesuffix(text.lstrip()) for text in after]
            stops.append(_branch(close, either("", *spaces)))
        # A trigger fires where it stands, so only text that no trigger ends has to avoid them.
        triggers = dict.fromkeys(stop.trigger for stop in stops)
        banned = tuple(text for text in dict.fromkeys(layout.banned) if text not in triggers)
        is_free = self._dialect.native or not self._dialect.answer_open
        regex = regex or (_ANY if is_free else rf"\S{_ANY}")
        # Once a call has been shown, the rest of its markup is text too.
        markup = (*banned, *filter(MARKER.search, triggers))
        stray = using_markers(layout.mention, banned, before=markup)
        end, mention = trigger(close), Pattern(layout.mention)
        text = Intersection(
            (Pattern(regex, (end,) if end else ()),),
            (stray, using_markers(layout.mention, list(triggers))),
        )
        endings = _after([it for it in stops if it.trigger == end], regex, (stray,))
        calls = _after([it for it in stops if it.trigger != end], regex, (stray, mention))
        return either(text, *endings, *calls)

    def _anchored(self, branches: list[_Branch]) -> Rule:
        """One of `branches`, with no text before it."""
        layout = self._layout
        padding = _PADDING if layout.padded else ""
        beside_text = layout.may_answer and not self._dialect.answer_open
        lazy = [it for it in branches if beside_text and not self._starts_as_value(it.trigger)]
        options = list(_after(lazy, padding))
        if spelled := [concat(_as_in_json(it[0]), it[1]) for it in branches if it not in lazy]:
            gap = optional(Pattern(r"[ \n]{1,4}")) if padding else EMPTY
            options.append(concat(gap, either(*spelled)))
        return either(*options)

    def _starts_as_value(self, start: str) -> bool:
        """Whether a typed answer might begin as this call does."""
        if not self._layout.output or MARKER.match(start):
            return False
        return start.startswith(self._layout.bracket)

    def _calls(self, lead: str, layout: Layout | None = None) -> Iterator[_Branch]:
        layout = layout or self._layout
        for opening in layout.openings(lead):
            if is_distinctive(opening):
                start = trigger(literal_start(opening))
                yield _Branch(
                    start, concat(self._call(opening[len(start) :]), self._after_first_call)
                )
                continue
            for name, body in self._bodies.items():
                head, start = fill(opening, name=name), layout.named_trigger(opening, name)
                yield _Branch(
                    start, concat(_spelled(head[len(start) :]), body, self._after_first_call)
                )

    def _call(self, opening: str) -> Rule:
        shared, _, rest = opening.partition("{name}")
        if rest not in self._named:
            named = (
                concat(*_parts(name + fill(rest, name=name)), body)
                for name, body in self._bodies.items()
            )
            self._named[rest] = either(*named)
        return concat(_spelled(shared), self._named[rest])

    def _further_calls(self) -> Rule:
        dialect = self._dialect
        more: Rule = EMPTY
        endings = [dialect.trailer] if dialect.trailer.strip() else []
        if dialect.separator is not None and not self._layout.single_call and self._bodies:
            call = concat(dialect.separator, either(*map(self._call, dialect.call_opens)))
            more = Repeat(call, 0, None)
            if dialect.native and not dialect.section_close:
                # A model that ends its turn with whitespace must not be made to call again.
                spaces = (dialect.trailer, dialect.separator)
                endings += [text for text in spaces if text.isspace()]
        ending = optional(either(*endings)) if endings else EMPTY
        return concat(more, _spelled(dialect.section_close), ending)


def _branch(opening: str, rest: Rule) -> _Branch:
    start = trigger(opening)
    return _Branch(start, concat(opening[len(start) :], rest))


def _after(
    branches: Iterable[_Branch], regex: str, excluded: tuple[Rule, ...] = ()
) -> Iterator[Rule]:
    """Each branch, after text that matches `regex` and none of `excluded`."""
    rests: dict[str, list[Rule]] = {}
    for start, rest in branches:
        rests.setdefault(start, []).append(rest)
    for start, options in rests.items():
        yield concat(Through(start, regex, excluded=excluded), either(*options))


def _as_in_json(text: str) -> Rule:
    """Quoted parts are single lexemes, so that they run beside those of a JSON answer."""
    parts = re.split(r'("[^"]*")', text)
    return concat(*(Lexeme(Text(it)) if index % 2 else it for index, it in enumerate(parts)))


def _spelled(text: str) -> Rule:
    return concat(*_parts(text))


def _parts(text: str) -> Iterator[Rule | str]:
    for index, part in enumerate(SLOT.split(text)):
        yield Pattern(f"{SLOT_CHARACTERS[part]}{{1,{_LONGEST_SLOT[part]}}}") if index % 2 else part
