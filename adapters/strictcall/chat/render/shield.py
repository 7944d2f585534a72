"""Keeps users' text from being tokenised as control tokens.

A random word goes inside each special spelling before the template sees the text. The rendered
prompt is cut at that word, so no token can span the two halves of the spelling.
"""

import re
import secrets
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from strictcall.vocabulary import Vocabulary

Protect = Callable[[Any], Any]

# Some vocabularies have added tokens for plain HTML tags, which are text and should stay whole.
_HTML_TAG = re.compile(r"</?[a-z0-9]+>")


class Shield:
    def __init__(
        self, vocabulary: Vocabulary, template_source: str, markers: Iterable[str]
    ) -> None:
        """`markers` are broken even if they are no tokens: templates cut a turn's text at them."""
        self._markers = tuple(markers)
        self._vocabulary = vocabulary
        self._template_source = template_source
        # Digits survive a template's escaping and changes of case.
        self._word = str(secrets.randbits(128))

    def render(self, render: Callable[[Protect], str]) -> str:
        """Calls `render` with the function that it must pass users' values through."""
        suspect = False

        def break_spellings(text: str) -> str:
            nonlocal suspect
            suspect = suspect or bool(self._starts.search(text))
            return self._break_spellings(text)

        def break_starts(text: str) -> str:
            return self._starts.sub(rf"\g<0>{self._word}", self._break_spellings(text))

        rendered = render(lambda value: _mapped(value, break_spellings))
        if not suspect:
            return rendered
        # A template that joins two texts or deletes a word can complete a spelling. If breaking
        # every possible start leaves fewer special tokens, that has happened.
        cautious = render(lambda value: _mapped(value, break_starts))
        return cautious if self._count(cautious) < self._count(rendered) else rendered

    def encode(self, rendered: str) -> list[int]:
        return self._vocabulary.encode(rendered.split(self._word))

    def _break_spellings(self, value: str) -> str:
        for marker in self._markers:
            value = value.replace(marker, marker[0] + self._word + marker[1:])
        parts, start = [], 0
        for found in self._vocabulary.find_special(value):
            if self._is_marker(found[1]):
                parts.append(value[start : found.start() + 1])
                start = found.start() + 1
        return self._word.join([*parts, value[start:]])

    def _count(self, rendered: str) -> int:
        return sum(self._is_marker(found[1]) for found in self._vocabulary.find_special(rendered))

    @cached_property
    def _starts(self) -> re.Pattern[str]:
        firsts = {spelling[0] for spelling in self._vocabulary.special}
        return re.compile("|".join(re.escape(it) for it in firsts if not it.isalnum()) or "(?!)")

    def _is_marker(self, spelling: str) -> bool:
        return (
            self._vocabulary.special[spelling] in self._vocabulary.control
            or not _HTML_TAG.fullmatch(spelling)
            or spelling in self._template_source
        )


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON-like `value` with every string changed."""
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
