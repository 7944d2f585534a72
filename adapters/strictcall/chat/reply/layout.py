"""What one reply may consist of. The grammar and the parser read the same layout."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from strictcall.chat.dialect import MARKER, SLOT, Dialect, fill, trigger
from strictcall.grammar.rules import Intersection, Pattern, Rule, concat, either
from strictcall.messages import Message
from strictcall.outputs.types import Output
from strictcall.schema import Schema
from strictcall.tools import Tool

# What a user may ask to see: a call in any form, or JSON that might look like one.
Shown = Literal["call", "json"] | None

_ANY = "(?s:.*)"
_IN_BACKTICKS = r"(?s:.*\n)?(?:[^`\n]|`[^`\n]+`|``[^`\n]+``)*``?[^`\n]*"
_NO_FENCE = "(?:``?)?(?:[^`](?:``?)?)*"
_TO_FENCE = "(?:[^`]|``?[^`])*```"
_IN_FENCE = f"{_TO_FENCE}(?:{_TO_FENCE}{_TO_FENCE})*{_NO_FENCE}"
_AFTER_QUOTE = r"""(?s:.*[ \n(\[=])?["'“‘«]"""
_IN_SENTENCE = _ANY + r"(?:[^ \n.!?。] +|[(\[])"
_AFTER_COLON = _ANY + r"[：:][ \n]*"
# The whole of the tests for outlines-core, whose regex would be too large with the others.
AFTER_BACKTICK = _ANY + " `"
# One of these after a marker ends its quotation.
CLOSING_QUOTES = tuple("`\"'”’»)]")

_LONGEST_ASKING = 2000
# These are narrow: where one matches by mistake, a real call after a colon comes back as text.
_CALL = r"(?:the|a|that|json) call(?= *(?:[.,:;?!]|$)| (?:to|for|you|would|as|in)\b)"
_ASKS_FOR_CALL = re.compile(
    r"\b(?:show|print|display|write (?:out|down)|example|what would)\b[^.!?\n]{0,60}\b"
    rf"(?:(?:tool|function)[ _-]call|{_CALL}|json (?:that )?you would)"
    r"|\bhow (?:would you|you would) (?:call|invoke)\b"
    r"|(?:n['’]t|\bnot|\bwithout) (?:actually )?"
    r"(?:(?:call|invok)(?:e|ing)? it|(?:call|runn?|execut|invok)(?:e|ing)? (?:the|any) tool)",
    re.IGNORECASE | re.MULTILINE,
)
_ASKS_FOR_JSON = re.compile(
    r"json|```|\b(?:payload|snippet|code block|syntax|dry.run|an example)\b|\bwould\b.{0,80}\blook"
    r"|(?:n['’]t|\bnot|\bwithout) (?:actually )?(?:call|run|execut|invok)",
    re.IGNORECASE,
)

# "open": the prompt has opened the block of reasoning already.
Thinking = Literal["off", "optional", "open"]


def reasoning_mention(opener: str) -> str:
    """After this, the closer of a block of reasoning does not end it."""
    after_opener = rf"{_ANY}[^ \n][ \n]*{_escaped(opener)}[^\n{_escaped(opener[0])}]*"
    return "|".join((_IN_BACKTICKS, _AFTER_QUOTE, _IN_SENTENCE, after_opener))


def answer_mention(shown: Shown) -> str:
    """After this, a marker in an answer is text, and opens no call."""
    quoted = (_IN_BACKTICKS, _IN_FENCE, _AFTER_QUOTE)
    return "|".join((*quoted, _IN_SENTENCE, _AFTER_COLON) if shown == "call" else quoted)


def is_mention(mention: str, before: str) -> bool:
    return re.fullmatch(mention, before) is not None


def using_markers(mention: str, markers: Sequence[str], *, before: Sequence[str] = ()) -> Rule:
    """Any text that uses one of `markers`, and holds none of `before` up to there."""
    start = Intersection((Pattern(_ANY, tuple(before)),), (Pattern(mention),))
    return concat(start, either(*markers), Pattern(_ANY))


def asked_to_see(messages: Sequence[Message]) -> Shown:
    question = next((turn.content for turn in reversed(messages) if turn.role == "user"), "")
    if len(question) > 2 * _LONGEST_ASKING:
        # The middle of a long message is material, and not the request.
        question = f"{question[:_LONGEST_ASKING]}\n{question[-_LONGEST_ASKING:]}"
    if _ASKS_FOR_CALL.search(question):
        return "call"
    return "json" if _ASKS_FOR_JSON.search(question) else None


def _escaped(text: str) -> str:
    """Rust's regexes refuse some of the escapes that `re.escape` writes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


@dataclass(frozen=True)
class Layout:
    """A reply is reasoning, then calls or an answer. Calls may also follow a free-text answer."""

    dialect: Dialect
    thinking: Thinking = "off"
    tools: tuple[Tool, ...] = ()
    single_call: bool = False
    may_answer: bool = True
    output: Output | None = None
    # Markup that free text may not hold.
    banned: tuple[str, ...] = ()
    # Whether the answer has begun in the prompt, so that whitespace is a part of it.
    continuing: bool = False
    # What the user has asked to be shown, which is then text and no call.
    shown: Shown = None
    # Whether the rule has to fit in one regex of a modest size.
    as_regex: bool = False
    # Whether free text may stand in place of a typed answer. `output` is then an object or a list.
    prose: bool = False
    # In the generic dialect, the function that stands for an answer.
    no_action: str | None = None

    @property
    def key(self) -> Hashable:
        tools = tuple((tool.name, tool.schema.key, tool.ordered) for tool in self.tools)
        output = self.output.key if self.output else None
        choices = (self.thinking, self.single_call, self.may_answer, self.continuing, self.prose)
        return (self.dialect, tools, output, self.banned, choices, self.mention)

    @cached_property
    def mention(self) -> str:
        """A regex for free text after which a marker is text too."""
        return AFTER_BACKTICK if self.as_regex else answer_mention(self.shown)

    @cached_property
    def mention_in_reasoning(self) -> str:
        """A regex for reasoning after which its closer is text too."""
        if self.as_regex or not self.dialect.reasoning:
            return AFTER_BACKTICK
        return reasoning_mention(self.dialect.reasoning[0])

    @cached_property
    def as_text(self) -> "Layout":
        """The layout of the same reply once it has turned out to be free text."""
        return replace(self, output=None, prose=False)

    @cached_property
    def bracket(self) -> str:
        """What tells the typed answer from free text, where both may stand."""
        return opening_bracket(self.output) if self.prose else ""

    @cached_property
    def padded(self) -> bool:
        """Whether whitespace may come before the calls or the answer."""
        dialect = self.dialect
        if self.bracket and not dialect.answer_open:
            return True
        opening = dialect.section_open + dialect.call_open if self.tools else ""
        return not self.continuing and (bool(dialect.reasoning) or opening[:1].isspace())

    @cached_property
    def answer_close(self) -> str:
        """What may follow the answer. An object or a list shows its own end."""
        schema = self.output.json_schema if self.output else None
        closed = schema is not None and schema.get("type") in ("object", "array")
        return "" if closed else self.dialect.answer_close

    @cached_property
    def calls_follow_text(self) -> bool:
        return bool(self.tools) and self.output is None and self.dialect.interlude is not None

    @cached_property
    def early_triggers(self) -> tuple[str, ...]:
        """The calls that may stand in place of the reasoning that the prompt opened."""
        closer = self.dialect.reasoning[1] if self.dialect.reasoning else ""
        return tuple(it for it in self.triggers() if it and not closer.startswith(it))

    @cached_property
    def bare_closer(self) -> bool:
        """Whether the model may decline to reason by writing the closing marker alone."""
        return self.thinking == "optional" and not self.dialect.answer_open

    @cached_property
    def empty_answer_first(self) -> bool:
        """Whether calls may follow an answer's markers where they cannot follow its text."""
        framed = bool(self.tools and self.dialect.answer_open and self.dialect.interlude)
        return framed and not (self.may_answer and self.output is None)

    def openings(self, lead: str = "") -> list[str]:
        """Each spelling of a reply's calls as far as the first arguments, after `lead`."""
        dialect = self.dialect
        spellings = dialect.call_opens if self.tools else ()
        return [(lead + dialect.section_open + spelling).lstrip() for spelling in spellings]

    def triggers(self, lead: str = "") -> tuple[str, ...]:
        """The texts that commit the model to a call."""
        found = []
        for opening in self.openings(lead):
            if is_distinctive(opening):
                found.append(trigger(literal_start(opening)))
            else:
                found += [self.named_trigger(opening, tool.name) for tool in self.tools]
        return tuple(dict.fromkeys(found))

    def named_trigger(self, opening: str, name: str) -> str:
        """For an opening that looks like prose or JSON: a tool's name and what ends it commit."""
        head = literal_start(fill(opening, name=name))
        # An answer in a schema may begin alike for longer.
        return head if self.output else head[: len(literal_start(opening) + name) + 1]


def opening_bracket(output: Output | None) -> str:
    """What every value of `output` starts with. Empty if one might start as a sentence does."""
    types = output.root.types if isinstance(output, Schema) else frozenset()
    return {"object": "{", "array": "["}.get(" ".join(types), "")


def literal_start(spelling: str) -> str:
    return SLOT.split(spelling)[0]


def is_distinctive(opening: str) -> bool:
    """Whether `opening` differs from prose and from plain JSON before it names a tool."""
    start = literal_start(opening)
    return bool(MARKER.search(start)) or (len(start) > 6 and start[0] not in "{[`")
