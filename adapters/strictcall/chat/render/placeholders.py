"""Carries users' text and images through a chat template, which knows only text.

A random word goes inside each special token's spelling, and in each image's place. The rendered
prompt is cut at those words before it is tokenised. So no control token can come from a user's
text, and nothing that a user can type stands for an image.
"""

import dataclasses
import json
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol

from strictcall.documents.images import Image
from strictcall.errors import ContextOverflowError, InvalidRequestError, TemplateError, warn
from strictcall.messages import Message, Request
from strictcall.vocabulary import Vocabulary

Protect = Callable[[Any], Any]

# Some vocabularies have added tokens for plain HTML tags, which are text and should stay whole.
_HTML_TAG = re.compile(r"</?[a-z0-9]+>")

_NOTE = "[An image was left out here, since this model cannot see.]"
_HOW_TO_SEE = (
    "Use a vision model and pass its projector as mmproj_path= (for the server, --mmproj), or "
    "keep the mmproj file beside it. strictcall.starter_model('smolvlm') is a small one."
)
_INDEX_DIGITS = 6


class SpecialTokenEscaper:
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


class ImageTokens(Protocol):
    @property
    def tokens(self) -> Sequence[int]: ...


class ImageEncoder(Protocol):
    context_size: int

    def why_unavailable(self) -> str | None: ...

    def tokenize(self, url: str, scope: str | None) -> ImageTokens: ...


class ImagePlaceholders:
    """The images of one request. A job must refer to `tokenized` while it runs."""

    def __init__(self, encoder: ImageEncoder | None, request: Request) -> None:
        self._encoder = encoder
        self._request = request
        self._word = ""
        self._tokens = 0
        self.tokenized: list[ImageTokens] = []

    def marked(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """The messages as text alone."""
        if not any(message.images for message in messages):
            return messages
        # Digits survive a template's escaping and changes of case.
        self._word = self._word or str(secrets.randbits(128))
        return tuple(self._marked(message, index) for index, message in enumerate(messages))

    def encode(self, rendered: str, encode_text: Callable[[str], list[int]]) -> list[int]:
        if not self.tokenized:
            return encode_text(rendered)
        first, *rest = re.split(rf"{self._word}(\d{{{_INDEX_DIGITS}}})", rendered)
        shown = [int(index) for index in rest[::2]]
        if len(set(shown)) < len(self.tokenized):
            raise TemplateError("The chat template leaves out a message that holds an image.")
        tokens = list(encode_text(first))
        for index, text in zip(shown, rest[1::2], strict=True):
            tokens += [*self.tokenized[index].tokens, *encode_text(text)]
        if tokens[-1] < 0:
            raise TemplateError("The chat template ends the prompt on an image; text must follow.")
        return tokens

    def _marked(self, message: Message, index: int) -> Message:
        parts, start = [], 0
        for image in message.images:
            try:
                parts += [message.content[start : image.at], self._stand_in(image, message)]
            except InvalidRequestError as error:
                raise type(error)(f"messages[{index}]: {error}") from error.__cause__
            start = image.at
        content = "".join([*parts, message.content[start:]])
        return dataclasses.replace(message, content=content, images=())

    def _stand_in(self, given: Image, message: Message) -> str:
        why_not = self._encoder.why_unavailable() if self._encoder else None
        if self._encoder is None or why_not:
            advice = f"{why_not} {_HOW_TO_SEE}" if why_not else _HOW_TO_SEE
            advice = f"{given.refusal} {advice}".lstrip()
            if message.role != "tool":
                raise InvalidRequestError(f"This model cannot see images. {advice}")
            # An agent cannot choose what its tools return, and can often go on without it.
            warn(f"An image in the result of {message.name} was left out. {advice}")
            return f"\n{_NOTE}\n" if message.content else _NOTE
        options = self._request.options
        scope = json.dumps([self._request.scope, options.cache_salt or None])
        image = self._encoder.tokenize(given.url, scope if options.cache_prompt else None)
        self.tokenized.append(image)
        self._tokens += len(image.tokens)
        if self._tokens >= self._encoder.context_size:
            raise ContextOverflowError(
                f"The images up to here take {self._tokens} tokens, which leaves no room in a "
                f"context of {self._encoder.context_size}. Send fewer, or raise n_ctx."
            )
        return f"{self._word}{len(self.tokenized) - 1:0{_INDEX_DIGITS}}"
