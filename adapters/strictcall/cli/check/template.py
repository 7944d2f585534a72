"""Whether the chat template is the model's, by its tokens alone: replies cannot tell.

A model often answers under another's template, only worse, and a weak one fails under its own.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from strictcall.cli.check.report import Outcome
from strictcall.errors import TemplateError
from strictcall.model import Model, runtime_of

Loader = Callable[[], Model]

_TEXTS = ("Which port is that?", "That is Lisbon.", "And the next one?")
# Spellings that are surely meant as one token: <|im_end|>, <end_of_turn>, <turn|> and [INST].
_MARKER = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|<\w+_\w+>|\[/?[A-Z_]{3,}\]")
_ADVICE = "Pass the model's own as chat_template."


class _Boundary(NamedTuple):
    """What a template writes between a reply and the user's next message."""

    text: str
    special: list[str]
    # Markers that the vocabulary lacks. A few models were trained on such, beside a real end.
    spelled_out: list[str]


def check(model: Model, with_own_template: Loader) -> Outcome:
    opening, boundary, asking = _gaps(model)
    if boundary.spelled_out and not boundary.special:
        return Outcome("fault", f"{_lacking(boundary)}, so it is another model's. {_ADVICE}")
    if runtime_of(model).is_customised and (own := _own_boundary(with_own_template)):
        if own.special and boundary.spelled_out and not own.spelled_out:
            return Outcome("fault", f"{_lacking(boundary)}. The GGUF's own template does not.")
        if own.special and not boundary.special:
            markers = " ".join(own.special)
            return Outcome("fault", f"it leaves out {markers}, which the GGUF's own template has.")
    # The prompt ends as a reply does, where the history goes on to name the speaker. A model that
    # was trained to open its own turn has a token for that, and no word.
    if boundary.text.startswith(asking.strip()) and _words(opening) != _words(asking):
        return Outcome("fault", f"it does not open the assistant's turn. {_ADVICE}")
    return Outcome("ok", f"turns are parted by {boundary.text!r}")


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", _MARKER.sub("", text))


def _lacking(boundary: _Boundary) -> str:
    return f"it writes {' '.join(boundary.spelled_out)}, for which the model has no token"


def _own_boundary(with_own_template: Loader) -> _Boundary | None:
    with with_own_template() as model:
        try:
            return _gaps(model)[1]
        except TemplateError:
            return None


def _gaps(model: Model) -> tuple[str, _Boundary, str]:
    """What follows each message of a conversation of three."""
    roles = ("user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, _TEXTS, strict=True)]
    vocabulary = runtime_of(model).vocabulary
    prompt = vocabulary.spell(model.tokenize_chat(messages)).decode(errors="replace")
    found = re.search("(.*)".join([*map(re.escape, _TEXTS), ""]), prompt, re.DOTALL)
    if not found:
        raise TemplateError(f"The chat template leaves messages out of the prompt. {_ADVICE}")
    opening, between, asking = found.groups()
    special = [it[1] for it in vocabulary.find_special(between)]
    spelled_out = [it for it in _MARKER.findall(between) if it not in vocabulary.special]
    return opening, _Boundary(between.strip(), special, spelled_out), asking
