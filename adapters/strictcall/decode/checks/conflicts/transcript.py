"""The reply so far as text: where its parts stand, and how to go back to a place in it."""

import re
from collections.abc import Sequence
from functools import cached_property

from strictcall.chat.dialect import SLOT, SLOT_CHARACTERS, fill
from strictcall.decode.checks import Backtrack
from strictcall.decode.checks.conflicts.probe import Probe, bytes_of, text_of
from strictcall.decode.plan import Jobs, Plan
from strictcall.decode.reader import Document, ReplyBuffer
from strictcall.engine.job import Token
from strictcall.grammar.ending.closing import CloserState, admits


class Transcript:
    """Offsets count the characters of `text`."""

    def __init__(
        self, plan: Plan, jobs: Jobs, buffer: ReplyBuffer, floor: int, ended: bool
    ) -> None:
        """The first `floor` tokens cannot be taken back. `ended`: no more are to come."""
        self.plan = plan
        self.jobs = jobs
        self.buffer = buffer
        self.length = len(buffer.tokens)
        self.ended = ended
        self._floor = floor

    @cached_property
    def text(self) -> str:
        return text_of(self.plan.vocabulary, self.buffer.tokens)

    def probe(self, own: Sequence[Token]) -> Probe:
        return Probe(self.plan, self.jobs, own, self.text)

    def so_far(self) -> Probe:
        """The text as it stands, as if the model had ended it here."""
        return self.probe([*self.buffer.tokens, Token(min(self.plan.vocabulary.ends))])

    def opening(self, document: Document) -> tuple[int, int] | None:
        """Where the markup stands that names a call's tool. None for a call out of its place."""
        assert document.tool
        text = text_of(self.plan.vocabulary, self.buffer.tokens[: document.named_until])
        spellings = (
            fill(it, name=document.tool.name).lstrip() for it in self.plan.dialect.call_opens
        )
        matches = list(re.finditer("|".join(map(_pattern, spellings)), text))
        return matches[-1].span() if matches else None

    def start_of(self, document: Document) -> int | None:
        """Where its value begins. None if it has not."""
        if document.tool:
            opening = self.opening(document)
            return opening[1] if opening else None
        first = text_of(self.plan.vocabulary, self.buffer.tokens[: document.first_token])
        start = self.text.rfind("".join(document.pieces).rstrip("\ufffd"), max(0, len(first) - 1))
        return start if document.pieces and start >= 0 else None

    def document_at(self, own: Sequence[Token]) -> Document | None:
        """The last document that begins before the place at which `own` leaves the text."""
        offset = self.probe(own).offset
        for document in reversed(self.buffer.documents[-2:]):
            start = self.start_of(document)
            # An answer's first token may hold the space before it.
            if start is not None and (start <= offset or self.text[offset:start] == " "):
                return document
        return None

    def begins_with(self, text: str, *, unless_next: bytes = b"") -> bool:
        """Whether the reply is sure to begin with `text`, and no byte of `unless_next` after it."""
        following = bytes_of(self.text[len(text) :][:1])[:1]
        is_sure = self.ended or not unless_next if not following else following not in unless_next
        return is_sure and self.text.startswith(text)

    def shared_tokens(self, text: str) -> list[Token]:
        """The tokens of the reply that `text` begins with."""
        data, pieces, at = bytes_of(text), self.plan.vocabulary.pieces, 0
        for count, token in enumerate(self.buffer.tokens):
            if not data.startswith(pieces[token.id], at):
                return self.buffer.tokens[:count]
            at += len(pieces[token.id])
        return list(self.buffer.tokens)

    def backtrack_to(self, text: str, *, unless_next: bytes = b"") -> Backtrack | None:
        """The way to a reply that begins with `text`. None if it is too late, or there is none."""
        plan, data, kept = self.plan, bytes_of(text), self.shared_tokens(text)
        if len(kept) < self._floor or plan.matcher is None:
            return None
        ids = [token.id for token in kept]
        demanded = data[len(plan.vocabulary.spell(ids)) :]
        matcher = plan.matcher.copy()
        if ids:
            matcher.advance(ids)
        rest = plan.vocabulary.encode_exactly(demanded, plan.rendered.markers)
        if plan.vocabulary.spell(rest) != demanded or not admits(matcher, rest):
            return None
        if plan.start and len(kept) + len(rest) + self._length_of_ending(data) > plan.max_tokens:
            return None
        return Backtrack(kept, {data + bytes([byte]) for byte in unless_next}, demanded)

    def _length_of_ending(self, text: bytes) -> int:
        """The tokens that `on_length="close"` has to leave room for after `text`."""
        ending = CloserState(self.plan.start, text).ending()
        return len(self.plan.vocabulary.encode_exactly(ending, self.plan.rendered.markers))


def _pattern(spelling: str) -> str:
    parts = enumerate(SLOT.split(spelling))
    return "".join(f"{SLOT_CHARACTERS[it]}*" if at % 2 else re.escape(it) for at, it in parts)
