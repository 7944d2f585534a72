"""A model's tokens as bytes, and the ways in which text becomes tokens."""

import bisect
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError

# Some of llama.cpp's pre-tokenizers recurse per character and overflow the stack on long runs.
_LONGEST_RUN = 1000
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN},}}|(?<!\s)\s{{{_LONGEST_RUN},}}")
# llama.cpp's search for special tokens takes time in the square of their number in one text.
_SECTION = 2000
# A call to the tokenizer cannot be cancelled, and may take quadratic time: longer texts are cut.
_PIECE = 25_000
# Where to cut, best first. No token spans the end of a word.
_GAPS = (re.compile(r"(?<=\w)\s"), re.compile(r"(?<=\S) |(?<=\n)\S"))
# Goes before a continuation, to take the space that SentencePiece adds at the start.
_LEAD = b"\x02"
_CHARACTERS_PER_TOKEN = 8
# This many tokens before a cut in a text may differ from those of the whole text.
_UNSETTLED = 64


@dataclass(eq=False)
class Vocabulary:
    pieces: list[bytes]
    # Tokens that structure a conversation and stand for no text, `ends` among them.
    control: frozenset[int]
    # Tokens that the tokenizer matches whole, wherever their spelling stands.
    added: frozenset[int]
    ends: frozenset[int]
    bos: int | None
    eos: int | None
    adds_bos: bool
    # What goes before and after a text that stands alone, such as BERT's [CLS] and [SEP].
    frame: tuple[list[int], list[int]]
    # The model's tokenizer: no BOS, and spellings of special tokens become those tokens.
    tokenize: Callable[[bytes], list[int]]

    def spelling(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def tokens_starting(self, prefix: bytes) -> list[int]:
        def head(token: int) -> bytes:
            return self.pieces[token][: len(prefix)]

        first = bisect.bisect_left(self._by_spelling, prefix, key=head)
        last = bisect.bisect_right(self._by_spelling, prefix, first, key=head)
        return self._by_spelling[first:last]

    def can_grow(self, token: int) -> bool:
        """Whether a longer token begins with this one, so that ending a text on it misleads."""
        return token not in self.control and any(
            len(self.pieces[other]) > len(self.pieces[token])
            for other in self.tokens_starting(self.pieces[token])
            if other not in self.control
        )

    @cached_property
    def special(self) -> dict[str, int]:
        """Control and added tokens by spelling, except whitespace and single characters."""
        spelled = {self.spelling(token): token for token in sorted(self.control | self.added)}
        return {text: token for text, token in spelled.items() if len(text.strip()) > 1}

    def find_special(self, text: str) -> Iterator[re.Match[str]]:
        """Every special spelling in `text`, overlapping ones too, each as group 1."""
        return self._special_pattern.finditer(text)

    def encode(self, parts: Iterable[str], *, continuation: bool = False) -> list[int]:
        """Tokenises the parts as one text, in which no token spans two of them."""
        tokens: list[int] = []
        for part in parts:
            runs = (run for section in self._sections(part) for run in self._short_runs(section))
            for run in filter(None, runs):
                checkpoint()
                try:
                    data = run.encode()
                except UnicodeEncodeError as error:
                    raise InvalidRequestError(f"The text is not valid Unicode: {error}") from None
                tokens += self._continue(data) if tokens or continuation else self.tokenize(data)
        return tokens

    def encode_text(
        self, text: str, markers: Collection[int] = (), *, continuation: bool = False
    ) -> list[int]:
        """Tokenises `text` as plain text: of the special tokens, only `markers` are matched."""
        cuts, marker_end = [], 0
        for found in self.find_special(text):
            if self.special[found[1]] in markers:
                marker_end = max(marker_end, found.end(1))
            elif found.start() >= marker_end:
                cuts.append(found.start() + 1)
        return self.encode(_split(text, cuts), continuation=continuation)

    def encode_start(self, text: str, most: int, *, continuation: bool = False) -> list[int]:
        """The first `most` tokens of plain text, in a time that does not depend on the rest."""
        length = _CHARACTERS_PER_TOKEN * (max(most, 0) + _UNSETTLED)
        while True:
            tokens = self.encode_text(text[:length], continuation=continuation)
            if length >= len(text) or len(tokens) >= most + _UNSETTLED:
                return tokens[: max(most, 0)]
            length *= 4

    def encode_exactly(self, data: bytes, markers: Collection[int] = ()) -> list[int]:
        """Tokens that spell just `data` in the middle of a reply, or as much as there are."""
        text = data.decode(errors="ignore")
        if text.encode() == data:
            tokens = self.encode_text(text, markers, continuation=True)
            if b"".join(self.pieces[token] for token in tokens) == data:
                return tokens
        # The tokenizer normalises this text, or it is a part of a character.
        return [self.byte_tokens[byte] for byte in itertools.takewhile(self.has_byte, data)]

    def has_byte(self, byte: int) -> bool:
        return byte in self.byte_tokens

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        # SentencePiece lists its fallback bytes first, so a later, ordinary token wins.
        return {
            piece[0]: token
            for token, piece in enumerate(self.pieces)
            if len(piece) == 1 and token not in self.control
        }

    @cached_property
    def _by_spelling(self) -> list[int]:
        return sorted(range(len(self.pieces)), key=self.pieces.__getitem__)

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?=({_trie_pattern(sorted(self.special)) or '(?!)'}))")

    @cached_property
    def _lead(self) -> list[int]:
        adds_space = self.pieces[self.tokenize(b"a")[0]].startswith(b" ")
        return self.tokenize(_LEAD) if adds_space else []

    def _continue(self, data: bytes) -> list[int]:
        if self._lead:
            tokens = self.tokenize(_LEAD + data)
            if tokens[: len(self._lead)] == self._lead:
                return tokens[len(self._lead) :]
        return self.tokenize(data)

    def _sections(self, text: str) -> list[str]:
        """Cuts before special tokens, where the tokenizer would cut too."""
        cuts, end = [0], 0
        for found in self.find_special(text) if len(text) > _SECTION else ():
            start = found.start()
            if start >= max(end, cuts[-1] + _SECTION):
                # Some special tokens swallow the whitespace before them, so it stays with them.
                swallows = len(self._continue(f" {found[1]}".encode())) == 1
                cuts.append(end + len(text[end:start].rstrip(" \t\n\r\v\f")) if swallows else start)
            end = max(end, found.end(1))
        return _split(text, cuts[1:])

    def _short_runs(self, text: str) -> list[str]:
        starts = range(_PIECE, len(text), _PIECE)
        cuts = [cut for start in starts if (cut := self._gap_after(text, start))]
        for run in _LONG_RUN.finditer(text):
            inside = {
                run.start() + offset
                for found in self.find_special(run[0])
                for offset in range(found.start() + 1, found.end(1))
            }
            for target in range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN):
                cuts.append(next(cut for cut in itertools.count(target) if cut not in inside))
        return _split(text, sorted(cuts))

    def _gap_after(self, text: str, start: int) -> int | None:
        for pattern in _GAPS:
            for gap in pattern.finditer(text, start, start + _LONGEST_RUN):
                # A special token may hold white space, or swallow it.
                if not any(self.find_special(text[max(0, gap.start() - 64) : gap.end() + 64])):
                    return gap.start()
        return None


def _split(text: str, cuts: list[int]) -> list[str]:
    return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]


def _trie_pattern(words: list[str]) -> str:
    """A regex for the longest of sorted `words` that stays quick with thousands of them."""
    if len(words) < 2:
        return "".join(map(re.escape, words))
    branches = [
        re.escape(first) + _trie_pattern([word[1:] for word in group])
        for first, group in itertools.groupby(filter(None, words), key=lambda word: word[0])
    ]
    return f"(?:{'|'.join(branches)}){'' if words[0] else '?'}"
