"""Guesses how an output goes on, so that one pass can check many tokens.

A guess only decides which rows of logits a pass gives. Every token is still sampled from its own
row, so no guess can change a reply. Guesses come from the request alone, never from another's:

- the grammar gives the text between values, and JSON's punctuation opens and closes them;
- a value that has begun goes on as it does in the prompt;
- past a wrong guess, the rows still tell what the model would write in the later fields;
- after a backtrack, much of what was taken back is written again.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from strictcall.engine.job import Job, Token
from strictcall.grammar.matcher import Matcher
from strictcall.vocabulary import Vocabulary

# How often each kind of guess is right, until replies show otherwise.
_ODDS = {
    "forced": 1.0,
    "opener": 0.9,
    "word": 0.9,
    "again": 0.9,
    "hint": 0.85,
    "passage": 0.85,
    "closer": 0.7,
    "phrase": 0.7,
    "echo": 0.7,
    "flag": 0.5,
    "hope": 0.3,
    "blind": 0.1,
}
# What was known before a request counts as so many of its own guesses, and goes back so many.
_ODDS_WEIGHT, _ODDS_MEMORY = 4, 32
# What a row in a later field is worth as a hint, on the scale of a guess's chance.
_HINT_WORTH = 0.2

# What to try, in order, where nothing tells better. A blind guess only leads to the next field.
_Options = tuple[tuple[tuple[bytes, ...], str], ...]
_ENDS = (b",", b"}}\n", b"}}", b"}", b"]")
_STRING_ENDS = (*(b'"' + end for end in _ENDS), b'"')
_BEFORE_A_VALUE: _Options = (
    ((b' "', b'"', b' {"', b' ["', b" ["), "opener"),
    ((b" true", b"true"), "flag"),
    ((b" ", b'{"', b"["), "opener"),
    ((b"1", b" null", b"null", b"],", b"]", b",", b"}"), "blind"),
)
_BEFORE_DIGITS: _Options = (((b"1",), "blind"), *_BEFORE_A_VALUE)
_IN_AN_EMPTY_STRING: _Options = (((b"x", b"A", b"1"), "blind"),)
_AFTER_A_BLIND_STRING: _Options = (((b'"],', b'"]', *_STRING_ENDS, b"1", b"x"), "blind"),)
_AFTER_A_BLIND_VALUE: _Options = (((b"],", b"]", *_ENDS, b"1"), "blind"),)
_PUNCTUATION = b" \n\t,:[]{}"
_QUOTE = re.compile(rb'(?<!\\)"')

_LETTERS = rb"[\w\x80-\xff]"
_WORD = re.compile(rb"%b*(?:[-./:@']%b+)*" % (_LETTERS, _LETTERS))
_NUMBER = re.compile(rb"\d*(?:\.\d+)?")
_NAME = re.compile(rb"(?: [A-Z\xc3-\xff]%b*){0,3}" % _LETTERS)
_NOUN = re.compile(rb"(?: [a-z]{4,}\b)?")
_CLAUSE = re.compile(rb'(?:[^"<\\\n.!?,;]|[.!?,](?=\w))*')
_SENTENCE = re.compile(rb'(?:[^"<\\\n.!?]|[.!?](?=\w))*[.!?]?')
_PLAIN = re.compile(rb"[\s\S]*\S(?=\s)|[\s\S]*")
_LOOKS_LIKE_A_NAME = re.compile(rb"(?:[A-Z0-9\xc3-\xff]\S* ?)+")
# In bytes: the end of the output that is looked for, the least of it that counts inside a value and
# outside one, and the most that is copied.
_NEEDLE, _TAIL, _ECHO, _COPY = 32, 8, 16, 240
# In tokens: what must agree with an earlier job's output, and how far from here that is looked for.
_AGREEING, _NEAR = 3, 96


class Place(NamedTuple):
    """A point in the output."""

    # Stands for the last forced text and what follows it, which a wrong earlier value leaves alone.
    key: int = 0
    forced: bool = False
    # Whether the grammar has forced anything yet, and so has fields.
    structured: bool = False
    quoted: bool = False
    # The ends of the value under way, and of the whole output.
    value: bytes = b""
    recent: bytes = b""
    last_tokens: tuple[int, ...] = ()

    def after(self, token: int, piece: bytes, *, forced: bool) -> "Place":
        key = hash((0 if forced and not self.forced else self.key, token))
        quoted, value = self.quoted, self.value + piece
        if b'"' in piece and len(parts := _QUOTE.split(self.value[-1:] + piece)) > 1:
            quoted ^= len(parts) % 2 == 0
            value = parts[-1] if quoted else b""
        elif not quoted and (forced or not piece.strip(_PUNCTUATION)):
            value = b""
        recent = (self.recent + piece)[-_ECHO:]
        structured, last_tokens = self.structured or forced, (*self.last_tokens, token)[-_AGREEING:]
        return Place(key, forced, structured, quoted, value[-_NEEDLE:], recent, last_tokens)


class DraftToken(NamedTuple):
    token: int
    kind: str
    # That the output gets this far as guessed.
    chance: float
    # The place after the token, and whether a token is sampled there.
    place: Place
    open: bool
    # What the rows from here on are worth as hints, even if the guess is wrong.
    scouting: float = 0.0
    # Whether the output is whole after it.
    final: bool = False

    @property
    def worth(self) -> float:
        return max(self.chance, self.scouting)


class Acceptance:
    """How often each kind of guess has been right of late, for a whole engine."""

    def __init__(self) -> None:
        self.odds = dict(_ODDS)

    def record(self, kind: str, *, right: bool) -> None:
        self.odds[kind] += (right - self.odds[kind]) / _ODDS_MEMORY


class Spelling:
    """The tokens of short texts, remembered for a whole engine."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.whole = functools.lru_cache(256)(self._whole)

    def _whole(self, texts: tuple[bytes, ...], lead: bytes = b"") -> list[int]:
        """Those of `texts` that are one token, after `lead`."""
        spelled = (self.vocabulary.encode_exactly(lead + text) for text in texts)
        return [tokens[0] for tokens in spelled if len(tokens) == 1]


class Drafter:
    """The guesses for one request."""

    def __init__(self, spelling: Spelling, acceptance: Acceptance, job: Job) -> None:
        self._acceptance = acceptance
        self._spelling = spelling
        self._pieces = spelling.vocabulary.pieces
        self._job = job
        self._place = Place()
        self._followed = 0
        # Whether the output has reached another field since the later ones were last looked at.
        self._scouts = False
        self._written = bytearray()
        # What the model preferred at places that the output has not reached.
        self._hints: dict[int, int] = {}
        # What the request's earlier jobs wrote after each few tokens.
        self._earlier: dict[tuple[int, ...], int] = {}
        # The last draft. The output tells whether it was right, even of what no pass held.
        self._guessed: list[tuple[int, str]] = []
        self._tries: Counter[str] = Counter()
        self._hits: Counter[str] = Counter()

    def follow(self, output: Sequence[Token]) -> None:
        new = output[self._followed :]
        for token, (guess, kind) in zip(new, self._guessed, strict=False):
            self._tries[kind] += 1
            self._hits[kind] += token.id == guess
            self._acceptance.record(kind, right=token.id == guess)
            if token.id != guess:
                break
        self._guessed = []
        for token in new:
            piece = self._pieces[token.id]
            self._hints.pop(self._place.key, None)
            self._place = self._place.after(token.id, piece, forced=token.forced)
            self._written += piece
            self._scouts |= token.forced
        self._followed = len(output)
        for earlier in self._job.earlier:
            near = earlier[max(0, len(output) - _NEAR) : len(output) + _NEAR]
            for at in reversed(range(_AGREEING, len(near))):
                self._earlier[tuple(near[at - _AGREEING : at])] = near[at]

    def guesses(self, matcher: Matcher | None, least: float) -> Iterator[DraftToken]:
        """The likeliest continuation, while its chance is at least `least`."""
        matcher = matcher.copy() if matcher else None
        place, chance, kind = self._place, 1.0, ""
        floor, self._scouts = _HINT_WORTH if self._scouts else 0, False
        due: list[tuple[int, str]] = []
        seen = set()
        forced = matcher.forced() if matcher else []
        while True:
            if forced:
                token, kind, due = forced.pop(0), "forced", []
                self._guessed.append((token, kind))
            else:
                due = self._next(place, matcher, due, kind)
                # The same place again is the next item of a list, of which nothing is known.
                if not due or place.key in seen:
                    return
                seen.add(place.key)
                token, kind = due.pop(0)
                self._guessed.append((token, kind))
                odds = self._acceptance.odds[kind] * _ODDS_WEIGHT + self._hits[kind]
                chance *= odds / (_ODDS_WEIGHT + self._tries[kind])
                if max(chance, floor) < least:
                    return
            place = place.after(token, self._pieces[token], forced=kind == "forced")
            ended = False
            if matcher:
                matcher.advance([token])
                forced = forced or matcher.forced()
                ended = not forced and matcher.finished()
            idle = kind == "blind" and bool(place.value)
            is_open = not (forced or ended or idle)
            yield DraftToken(token, kind, chance, place, is_open, floor, ended)
            if ended:
                return

    def learn(self, guesses: Sequence[DraftToken], right: int, best: Sequence[int | None]) -> None:
        """`right` guesses came true. `best` is the model's choice after each, where it is known."""
        for guess, token in zip(guesses[right:], best[right:], strict=True):
            if guess.open and token is not None:
                self._hints[guess.place.key] = token

    @functools.cached_property
    def _source(self) -> bytes:
        return self._spelling.vocabulary.spell(token for token in self._job.prompt if token >= 0)

    def _next(
        self, place: Place, matcher: Matcher | None, due: list[tuple[int, str]], last_kind: str
    ) -> list[tuple[int, str]]:
        """The next guesses with their kinds. `due` is the rest of a copy that is under way."""
        ends = self._spelling.vocabulary.ends

        def allows(token: int) -> bool:
            return token not in ends and (matcher is None or matcher.allows(token))

        again = self._earlier.get(place.last_tokens)
        if again is not None and allows(again):
            return [(again, "again")]
        hint = self._hints.get(place.key) if place.structured else None
        if hint is not None and allows(hint):
            return due if due and due[0][0] == hint else [(hint, "hint")]
        if not place.structured:
            due = due or ([] if last_kind else self._echo(place))
            return due if due and allows(due[0][0]) else []
        copy: list[tuple[int, str]] | None = due
        if not due and place.value and last_kind in ("", "again", "hint", "forced", "opener"):
            copy = self._copied(place)
        if copy and allows(copy[0][0]):
            return self._merged(place, copy, matcher) if len(copy) == 1 else copy
        for texts, kind in _options(place, last_kind, is_copy=copy is not None):
            for token in filter(allows, self._spelling.whole(texts)):
                return [(token, kind)]
        # A choice among few values: any will do to reach the next field.
        if matcher and not place.value and (mask := matcher.mask()).any():
            return [(token, "blind") for token in [int(mask.argmax())] if allows(token)]
        return []

    def _merged(
        self, place: Place, due: list[tuple[int, str]], matcher: Matcher | None
    ) -> list[tuple[int, str]]:
        """A string that ends in a full stop is closed by the same token."""
        piece = self._pieces[due[0][0]]
        if matcher and place.quoted and piece in (b".", b"!", b"?", b")"):
            for token in filter(matcher.allows, self._spelling.whole(_STRING_ENDS, piece)):
                return [(token, "closer")]
        return due

    def _copied(self, place: Place) -> list[tuple[int, str]] | None:
        """The rest of a value, as the prompt has it. None if it is not from there."""
        value, source = place.value, self._source
        # A word that the model has begun starts a word in the prompt too, if any does. A value
        # that joins several lines is found by its end.
        tail = value.rpartition(b",")[2].lstrip() if place.quoted else value
        needles = (b" " + value, b">" + value, b"\n" + value, value, value[-_TAIL:], b"\n" + tail)
        for needle in needles if tail else needles[:-1]:
            if (found := source.rfind(needle)) >= 0:
                break
        else:
            return None
        rest = source[found + len(needle) : found + len(needle) + _COPY]
        if not place.quoted and value[-1:].isdigit():
            return self._spelled(_start(_NUMBER, rest), "word")
        if value.count(b" ") >= 3:
            return self._spelled(_start(_SENTENCE, rest), "passage")
        if _LOOKS_LIKE_A_NAME.fullmatch(value):
            phrase = _NAME
        elif value[:1].islower():
            phrase = _NOUN
        else:
            phrase = _CLAUSE
        word = _start(_WORD, rest)
        more = _start(phrase, rest[len(word) :])
        return self._spelled(word, "word") + self._spelled(more, "phrase")

    def _echo(self, place: Place) -> list[tuple[int, str]]:
        """Free text that repeats the prompt, or itself, tends to go on repeating."""
        if len(needle := place.recent) == _ECHO:
            for source in (self._written, self._source):
                if (found := source.rfind(needle, 0, len(source) - 1)) >= 0:
                    rest = bytes(source[found + _ECHO : found + _ECHO + _COPY])
                    return self._spelled(_start(_PLAIN, rest), "echo")
        return []

    def _spelled(self, text: bytes, kind: str) -> list[tuple[int, str]]:
        tokens = self._spelling.vocabulary.encode_exactly(text) if text else []
        return [(token, kind) for token in tokens]


def _options(place: Place, last_kind: str, *, is_copy: bool) -> _Options:
    if not place.value:
        if place.quoted:
            return _IN_AN_EMPTY_STRING
        return _BEFORE_DIGITS if place.recent.endswith(b" ") else _BEFORE_A_VALUE
    if last_kind == "blind":
        return _AFTER_A_BLIND_STRING if place.quoted else _AFTER_A_BLIND_VALUE
    is_whole = is_copy or not place.quoted
    return ((_STRING_ENDS if place.quoted else _ENDS, "closer" if is_whole else "hope"),)


def _start(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    found = pattern.match(text)
    return found[0] if found else b""
