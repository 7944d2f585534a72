"""Keeps users' text from being tokenised as control tokens.

A random word goes inside each special spelling before the template sees the text. The rendered
prompt is cut at that word, so no token can span the two halves of the spelling.
"""

import re
import secrets
from typing import Any

from strictcall.grammar.vocabulary import Vocabulary

# Some vocabularies have added tokens for plain HTML tags, which are text and should stay whole.
_HTML_TAG = re.compile(r"</?[a-z0-9]+>")


class Shield:
    def __init__(self, vocabulary: Vocabulary, template_source: str) -> None:
        self._vocabulary = vocabulary
        self._template_source = template_source
        # Digits survive a template's escaping and changes of case.
        self._word = str(secrets.randbits(128))

    def protect(self, value: Any) -> Any:
        """A copy of JSON-like `value` with every special spelling broken."""
        if isinstance(value, dict):
            return {self.protect(key): self.protect(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.protect(item) for item in value]
        if not isinstance(value, str):
            return value
        parts, start = [], 0
        for found in self._vocabulary.find_special(value):
            if self._is_marker(found[1]):
                parts.append(value[start : found.start() + 1])
                start = found.start() + 1
        return self._word.join([*parts, value[start:]])

    def encode(self, rendered: str) -> list[int]:
        return self._vocabulary.encode(rendered.split(self._word))

    def _is_marker(self, spelling: str) -> bool:
        return (
            self._vocabulary.special[spelling] in self._vocabulary.control
            or not _HTML_TAG.fullmatch(spelling)
            or spelling in self._template_source
        )
