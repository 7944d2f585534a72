"""Whether a value has a source, as far as text alone shows. It costs no pass of the model."""

import itertools
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import regex

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, derived, is_mentioned
from strictcall.messages import Request
from strictcall.strategies.invented.arguments import Argument, has_workspace, words_of

# Words that begin with so many equal letters count as one.
_STEM = 5
# These restrict nothing.
_NEUTRAL = ("all", "any", "auto", "default", "none")
_STOP_WORDS = frozenset(
    "a an and at by com for from http https i in is it me my of on or org the to with www "
    "you your".split()
)
_MEANS = r"(?:[=:(]|(?:-|for|is|means|represents|indicates) )"
_PROPER_NAME = regex.compile(r"(?:\d+ )?\p{Lu}\p{Ll}+(?:[ ,]+\p{Lu}\p{L}*)*")


class Conversation:
    """All that may give a value. Tools' descriptions and examples are no part of it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        messages, options = request.messages, request.options
        texts = [message.content for message in messages]
        texts += (call.arguments for message in messages for call in message.tool_calls)
        texts += (it.name for it in messages if it.role == "user" and it.name)
        self.conventions = Conventions(options.locale, options.timezone, texts)
        self.folded = self.conventions.text.casefold()

    @cached_property
    def stems(self) -> set[str]:
        return set(map(_stem, words_of(self.conventions.text)))

    @cached_property
    def has_workspace(self) -> bool:
        return has_workspace(self._request)

    @cached_property
    def results(self) -> list[str]:
        """What tools have given since the user spoke."""
        latest = itertools.takewhile(lambda it: it.role != "user", reversed(self._request.messages))
        return [message.content for message in latest if message.role == "tool"]


def has_source(argument: Argument, conversation: Conversation) -> bool:
    """The cheap tests come first, since nearly every value passes one of them."""
    value, conventions = argument.value, conversation.conventions
    if value is None or isinstance(value, bool) or _is_copied(value, conversation):
        return True
    if _is_default(argument) or argument.is_composed:
        return True
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else ((argument.name, it) for it in value)
        inner = (argument._replace(path=pointer.step(key), value=it) for key, it in parts)
        return not value or any(has_source(it, conversation) for it in inner)
    if argument.is_placeholder:
        return False
    if _is_explained(argument, conversation):
        return True
    if argument.is_identifier:
        return _is_identified(argument, conversation)
    if not isinstance(value, str):
        # Where tools have given numbers, any other may be computed.
        is_free = conversation.has_workspace or re.search(r"\d", "".join(conversation.results))
        return bool(is_free) or derived.is_computed(value, conventions)
    if derived.is_moment(value, conventions):
        return derived.has_moment(value, conventions)
    if _shares_a_word(argument, conversation) or _is_abbreviated(value, conversation):
        return True
    return _is_own_choice(argument, conversation) or is_mentioned(value, conventions)


def is_share(argument: Argument, others: Sequence[Argument], conversation: Conversation) -> bool:
    """Whether several calls split a given number between them, as 100, 100 and 50 do 250."""
    place = argument.tool.name, argument.path
    parts = [it.value for it in others if (it.tool.name, it.path) == place]
    if len(parts) < 2 or argument.is_identifier or not all(map(exact_json.is_number, parts)):
        return False
    return is_mentioned(sum(map(exact_json.exact, parts)), conversation.conventions)


def _is_own_choice(argument: Argument, conversation: Conversation) -> bool:
    """An agent that is under way chooses its own words, but no names."""
    if argument.destroys:
        return False
    if "enum" in argument.field:
        return conversation.has_workspace
    is_under_way = conversation.has_workspace or bool(conversation.results)
    return is_under_way and not _PROPER_NAME.fullmatch(argument.value)


def _is_copied(value: Any, conversation: Conversation) -> bool:
    if isinstance(value, dict | list):
        return False
    text, held = str(value).strip().casefold(), conversation.folded
    start = held.find(text) if text else -1
    while start >= 0:
        end = start + len(text)
        if not (held[start - 1 : start].isalnum() or held[end : end + 1].isalnum()):
            return True
        start = held.find(text, end)
    return False


def _is_default(argument: Argument) -> bool:
    field, value = argument.field, argument.value
    if "const" in field or value == field.get("default") or field.get("enum") == [value]:
        return True
    text = str(value).casefold()[:100]
    stated = rf"default\w*\W+(?:\w+\W+){{0,3}}{re.escape(text)}\b" if text else "empty|blank"
    return text in _NEUTRAL or bool(re.search(stated, argument.description.casefold()))


def _is_explained(argument: Argument, conversation: Conversation) -> bool:
    """Whether it is the code for something that was said, as in "2 for ironing"."""
    value, description = re.escape(str(argument.value)[:100]), argument.description
    found = re.search(rf"(?<!\w){value}['\"`]? ?{_MEANS}([^,;.)\n]+)", description)
    words = words_of(description)
    # A word that the other codes' meanings have too does not tell them apart.
    own = [it for it in words_of(found[1]) if words.count(it) == 1] if found else []
    return _shares_a_word(argument._replace(value=" ".join(own)), conversation)


def _is_identified(argument: Argument, conversation: Conversation) -> bool:
    """The part that tells it from others must be given: a number, or an address's domain."""
    text = str(argument.value)
    if is_mentioned(argument.value, conversation.conventions):
        return True
    if "@" in text:
        return _shares_a_word(argument._replace(value=text.partition("@")[2]), conversation)
    if number := max(re.findall(r"\d+", text), key=len, default="").lstrip("0"):
        # A telephone number may gain its country's prefix, and lose its spaces.
        joined = re.sub(r"(?<=\d)[ ().-]+(?=\d)", "", conversation.folded)
        wanted = number[-7:] if len(number) > 7 else rf"(?<!\d)0*{number}(?!\d)"
        return bool(re.search(wanted, joined) or re.search(wanted, conversation.folded))
    return _shares_a_word(argument, conversation)


def _shares_a_word(argument: Argument, conversation: Conversation) -> bool:
    # "The order" does not give "order_123".
    telling = set(words_of(str(argument.value))) - _STOP_WORDS - set(words_of(argument.name))
    return not conversation.stems.isdisjoint(_stem(it) for it in telling if not _is_letter(it))


def _is_abbreviated(value: str, conversation: Conversation) -> bool:
    """Either "gas" for "gasoline" and "EV" for "electric vehicle", or "San Francisco" for "SF"."""
    words, text = words_of(value.partition(",")[0]), conversation.conventions.text
    if len(words) != 1:
        initials = "".join(word[0] for word in words).upper()
        return bool(words and re.search(rf"\b{initials}", text))
    if value.isupper() and value.isalpha() and 1 < len(value) < _STEM:
        return bool(re.search(r"(?i)\b" + r"\w{2,} ".join(value), text))
    return len(words[0]) > 2 and any(stem.startswith(words[0]) for stem in conversation.stems)


def _is_letter(word: str) -> bool:
    return len(word) == 1 and word.isascii() and word.isalpha()


def _stem(word: str) -> str:
    return word if word.isdigit() else word.removesuffix("s")[:_STEM]
