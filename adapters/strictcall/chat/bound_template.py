"""One chat template on one vocabulary: its dialect there, and the tokens of its markers."""

import dataclasses

from strictcall.chat.dialect import MARKER, Dialect, trigger
from strictcall.chat.discover.profiling import profile_of
from strictcall.chat.render.generic import GENERIC
from strictcall.chat.render.placeholders import SpecialTokenEscaper
from strictcall.chat.render.renderer import Renderer
from strictcall.chat.render.tool_listing import EXAMPLE_CALL
from strictcall.vocabulary import Vocabulary


class BoundTemplate:
    def __init__(self, vocabulary: Vocabulary, source: str, chosen: Dialect | str | None) -> None:
        bos, eos = map(vocabulary.spelling, (vocabulary.bos, vocabulary.eos))
        ends = set(filter(None, map(vocabulary.spelling, vocabulary.ends)))
        self.profile = profile_of(source, bos, eos, chosen)
        self.dialect = dialect = _before_ends(self.profile.dialect, ends)
        # Whether the template has calls of its own that the dialect is not.
        self.fell_back = not (chosen or dialect.native) and self.profile.support.shows_calls
        self.escaper = SpecialTokenEscaper(
            vocabulary, source, MARKER.findall("".join(dialect.reasoning or ()))
        )
        self.renderer = Renderer(self.profile, dialect, self.escaper)
        # A token may span two of the dialect's fields, so a whole example is searched too.
        texts = [*dialect.markup(), dialect.write_calls([EXAMPLE_CALL] * 2)]
        spelled = {found[1] for text in texts for found in vocabulary.find_special(text)} - ends
        self.markers = frozenset(vocabulary.special[text] for text in spelled)
        self.reasoning_markers = frozenset(
            vocabulary.special[text] for text in spelled if text in "".join(dialect.reasoning or ())
        )
        closers = MARKER.findall(dialect.call_close + dialect.section_close)[-1:]
        # What an answer may not hold, beside the start of a call.
        self.banned = (*sorted(spelled), *closers, *map(trigger, dialect.reasoning or ()))


def _before_ends(dialect: Dialect, ends: set[str]) -> Dialect:
    """Generation stops at a token spelled as one of `ends`, so nothing from there on is written."""

    def cut(text: str) -> str:
        return text[: min((text.index(end) for end in ends if end in text), default=len(text))]

    opening = dialect.section_open + dialect.call_open
    if cut(opening) != opening:
        reason = "the fallback: the template opens a call with a token that ends generation"
        return dataclasses.replace(GENERIC, reasoning=dialect.reasoning, origin=reason)
    closers = dialect.call_close + dialect.section_close
    size, whole = len(dialect.call_close), cut(closers + dialect.trailer)
    needed = whole[: len(closers)].rstrip()
    return dataclasses.replace(
        dialect,
        call_close=needed[:size],
        section_close=needed[size:],
        trailer=whole[len(needed) :],
        answer_close=cut(dialect.answer_close).strip(),
    )
