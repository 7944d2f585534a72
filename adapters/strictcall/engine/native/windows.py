"""Cuts a text that is too long for one pass into windows of tokens."""

from collections.abc import Iterator
from typing import NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.vocabulary import Vocabulary

# Characters that are tokenised in one call, which cannot be cancelled.
_SECTION = 16_000
# Tokens by which a cut may move, so as not to fall inside a word.
_LONGEST_WORD = 8


class Window(NamedTuple):
    """What the model reads in one sequence."""

    # The index of the text or document that it is of.
    text: int
    tokens: list[int]
    # Where that text's own tokens begin and end.
    start: int
    end: int


def encode_whole(vocabulary: Vocabulary, text: str, *, continuation: bool = False) -> list[int]:
    tokens: list[int] = []
    start = 0
    while start < len(text):
        checkpoint()
        end = start + _SECTION
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        tokens += vocabulary.encode_text(text[start:end], continuation=continuation or start > 0)
        start = end
    return tokens


def split(
    vocabulary: Vocabulary, tokens: list[int], size: int, overlap: int = 0
) -> Iterator[list[int]]:
    """Runs of at most `size` tokens that hold every token. Neighbours share `overlap` or more."""

    def word_start(position: int) -> int:
        nearby = range(position, position - min(_LONGEST_WORD, size // 4), -1)
        return next((at for at in nearby if vocabulary.pieces[tokens[at]][:1].isspace()), position)

    start = 0
    while len(tokens) - start > size:
        end = word_start(start + size)
        yield tokens[start:end]
        start = word_start(end - overlap) if overlap else end
    # With an overlap the last run is as long as the others, so that their scores compare.
    yield tokens[-size:] if overlap else tokens[start:]
