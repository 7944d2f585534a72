"""Carries a request's images through a chat template, which knows only text.

Each image becomes a random word in its message. The rendered prompt is cut at those words, and the
image's tokens go in between, so nothing that a user can type stands for an image.
"""

import dataclasses
import json
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Protocol

from strictcall.errors import ContextOverflowError, InvalidRequestError, TemplateError, warn
from strictcall.messages import Message, Request

_NOTE = "[An image was left out here, since this model cannot see.]"
_HOW_TO_SEE = (
    "Use a vision model and pass its projector as mmproj_path= (for the server, --mmproj), or "
    "keep the mmproj file beside it. strictcall.starter_model('smolvlm') is a small one."
)
_INDEX_DIGITS = 6


class Picture(Protocol):
    @property
    def tokens(self) -> Sequence[int]: ...


class Eyes(Protocol):
    context_size: int

    def why_unavailable(self) -> str | None: ...

    def look(self, url: str, scope: str | None) -> Picture: ...


class Scene:
    """The images of one request. A job must refer to `pictures` while it runs."""

    def __init__(self, eyes: Eyes | None, request: Request) -> None:
        self._eyes = eyes
        self._request = request
        self._word = ""
        self._tokens = 0
        self.pictures: list[Picture] = []

    def marked(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        """The messages as text alone."""
        if not any(message.images for message in messages):
            return messages
        # Digits survive a template's escaping and changes of case.
        self._word = self._word or str(secrets.randbits(128))
        return tuple(self._marked(message, index) for index, message in enumerate(messages))

    def encode(self, rendered: str, encode_text: Callable[[str], list[int]]) -> list[int]:
        if not self.pictures:
            return encode_text(rendered)
        first, *rest = re.split(rf"{self._word}(\d{{{_INDEX_DIGITS}}})", rendered)
        shown = [int(index) for index in rest[::2]]
        if len(set(shown)) < len(self.pictures):
            raise TemplateError("The chat template leaves out a message that holds an image.")
        tokens = list(encode_text(first))
        for index, text in zip(shown, rest[1::2], strict=True):
            tokens += [*self.pictures[index].tokens, *encode_text(text)]
        if tokens[-1] < 0:
            raise TemplateError("The chat template ends the prompt on an image; text must follow.")
        return tokens

    def _marked(self, message: Message, index: int) -> Message:
        parts, start = [], 0
        for image in message.images:
            try:
                parts += [message.content[start : image.at], self._stand_in(image.url, message)]
            except InvalidRequestError as error:
                raise type(error)(f"messages[{index}]: {error}") from error.__cause__
            start = image.at
        content = "".join([*parts, message.content[start:]])
        return dataclasses.replace(message, content=content, images=())

    def _stand_in(self, url: str, message: Message) -> str:
        why_not = self._eyes.why_unavailable() if self._eyes else None
        if self._eyes is None or why_not:
            advice = f"{why_not} {_HOW_TO_SEE}" if why_not else _HOW_TO_SEE
            if message.role != "tool":
                raise InvalidRequestError(f"This model cannot see images. {advice}")
            # An agent cannot choose what its tools return, and can often go on without it.
            warn(f"An image in the result of {message.name} was left out. {advice}")
            return f"\n{_NOTE}\n" if message.content else _NOTE
        options = self._request.options
        scope = json.dumps([self._request.scope, options.cache_salt or None])
        picture = self._eyes.look(url, scope if options.cache_prompt else None)
        self.pictures.append(picture)
        self._tokens += len(picture.tokens)
        if self._tokens >= self._eyes.context_size:
            raise ContextOverflowError(
                f"The images up to here take {self._tokens} tokens, which leaves no room in a "
                f"context of {self._eyes.context_size}. Send fewer, or raise n_ctx."
            )
        return f"{self._word}{len(self.pictures) - 1:0{_INDEX_DIGITS}}"
