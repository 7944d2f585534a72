"""Tells a marker that a model only mentions from one that it uses, by the text before it.

Each test is a regex for all of that text, which the grammar and the parser both run.
"""

import re
from collections.abc import Sequence
from typing import Literal

from strictcall.grammar.rules import Intersection, Pattern, Rule, concat, either
from strictcall.messages import Message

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


def in_reasoning(opener: str) -> str:
    """After this, the closer of a block of reasoning does not end it."""
    after_opener = rf"{_ANY}[^ \n][ \n]*{_escaped(opener)}[^\n{_escaped(opener[0])}]*"
    return "|".join((_IN_BACKTICKS, _AFTER_QUOTE, _IN_SENTENCE, after_opener))


def in_answer(shown: Shown) -> str:
    """After this, a marker in an answer is text, and opens no call."""
    quoted = (_IN_BACKTICKS, _IN_FENCE, _AFTER_QUOTE)
    return "|".join((*quoted, _IN_SENTENCE, _AFTER_COLON) if shown == "call" else quoted)


def matches(mention: str, before: str) -> bool:
    return re.fullmatch(mention, before) is not None


def using(mention: str, markers: Sequence[str], *, before: Sequence[str] = ()) -> Rule:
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
