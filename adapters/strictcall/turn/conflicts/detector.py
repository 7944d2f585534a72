"""Follows a reply token by token, and decides what each override comes to."""

import re
from collections import deque
from collections.abc import Generator
from typing import NamedTuple

from strictcall.chat.reply.escapes import may_be_unescaped
from strictcall.coercion import LONGEST_ABSENCE, is_mentioned, localized
from strictcall.engine.job import MaskedToken, Token
from strictcall.schema.places import Place, Refusal
from strictcall.turn.buffer import Document, ReplyBuffer
from strictcall.turn.checker import Fault, Path, Written
from strictcall.turn.conflicts import calls, overrides
from strictcall.turn.conflicts.findings import TOOL, Address, Finding, Refusals
from strictcall.turn.conflicts.reconcile import IntendedValue, says_nothing
from strictcall.turn.conflicts.transcript import Transcript
from strictcall.turn.conflicts.values import ValueCheck
from strictcall.turn.jobs import Jobs
from strictcall.turn.plan import Plan
from strictcall.turn.rewind import Backtrack

Examining = Generator[None, None, Backtrack | None]

_LEAST_RUNNER_UP = 0.05
_MOST_IMPOSED_DIGITS = 16
# A tag that closes a value inside a call is told from the call's own end within so many tokens.
_AFTER_A_CALL = 1


class _Override(NamedTuple):
    position: int
    masked: MaskedToken
    # The innermost value that was open before it.
    path: Path
    in_string: bool


class ConflictDetector:
    """One detector serves all tries at a reply, so the first intended value meets the final one."""

    def __init__(self, plan: Plan, jobs: Jobs, buffer: ReplyBuffer) -> None:
        self.refusals = Refusals(plan)
        self._plan = plan
        self._jobs = jobs
        # By call: the tokens as far as the first place at which the model's own text was left.
        self._departures: dict[int | None, list[Token] | None] = {}
        self._faulted: Address | None = None
        self.restart(buffer, Backtrack([], set()))

    def restart(self, buffer: ReplyBuffer, backtrack: Backtrack) -> None:
        """`buffer` holds the tokens that `backtrack` keeps."""
        spell = self._plan.vocabulary.spell
        kept = spell(token.id for token in backtrack.kept)
        self._dictated = max(len(kept + backtrack.demanded), len(self._plan.dictated))
        self._banned = tuple(backtrack.refused)
        self._buffer = buffer
        self._pending: deque[_Override] = deque()
        # Overrides in the markup since the last call's arguments.
        self._in_markup: list[_Override] = []
        self._opened = len(buffer.documents)
        self._escape: int | None = None

    def note(self, masked: MaskedToken | None) -> None:
        """Takes what the model wanted in place of the next token, or of the end."""
        buffer = self._buffer
        if not (masked and overrides.is_override(masked)):
            return
        before = self._spell(0)
        wanted = before + self._plan.vocabulary.pieces[masked.id]
        if len(before) < self._dictated or (self._banned and wanted.startswith(self._banned)):
            return
        checker = buffer.document.checker if buffer.document else None
        path, in_string = (checker.open_path, checker.in_string) if checker else ((), False)
        self._pending.append(_Override(len(buffer.tokens), masked, path, in_string))

    def examine(self, floor: int, *, ended: bool) -> Examining:
        """Returns the way to what the model meant, if the reply has left it.

        The first `floor` tokens stay as they are. `ended` says that no more tokens are to come.
        """
        buffer = self._buffer
        if not (self._pending or self._in_markup or buffer.ended):
            self._opened = len(buffer.documents)
            return None
        transcript = Transcript(self._plan, self._jobs, buffer, floor, ended)
        while self._pending:
            verdict = self._compare(self._pending[0])
            if verdict == "undecided" and not ended:
                return None
            override = self._pending.popleft()
            if backtrack := (yield from self._override(transcript, override, verdict == "layout")):
                return backtrack
        if backtrack := (yield from self._markup(transcript)):
            return backtrack
        values, buffer.ended = buffer.ended, []
        for document, written in values:
            if backtrack := (yield from self._value(transcript, document, written)):
                return backtrack
        return None

    def note_fault(self, document: Document | None, fault: Fault) -> None:
        """A value that fails a check after the grammar was the model's own."""
        if document and document.schema and (written := fault.written):
            refusal = Place(document.schema, written.path).refusal(written.value)
            if refusal is None:
                keyword = "uniqueItems" if "uniqueItems" in fault.reason else "validator"
                refusal = Refusal(keyword, fault.reason.partition("is not valid: ")[2])
            intended = IntendedValue(written.path, written.value, refusal)
            self.refusals.add(document.call, intended, written.place.member)
            self._faulted = (document.call, written.path)
            # From here on the text is a search for a valid value, and no longer the model's own.
            self._departures[document.call] = None

    def forget_after(self, position: int) -> None:
        self.refusals.forget_after(position, self._faulted)

    def findings(self) -> list[Finding]:
        return self.refusals.findings(self._buffer.documents)

    def held_from(self) -> int | None:
        """The first token that may yet be written anew."""
        buffer = self._buffer
        if self._pending or buffer.ended:
            return 0
        document = buffer.document
        if document is None or not self._plan.checks_meaning_of(document.output):
            return (
                self._in_markup[0].position if self._in_markup and buffer.reader.in_call else None
            )
        if document.schema is None:
            return document.first_token if document.pieces else None
        checker = document.checker
        if scalar := checker.open_scalar:
            if not self._is_prose(document, scalar.path, scalar.value.partition('"')[2]):
                return scalar.place.member
            return self._doubtful_escape(scalar)
        holds = [checker.open_gap]
        if checker.values and (checker.values[-1].path or not document.is_container):
            # Only the next token shows whether the model meant it to end there.
            last = checker.values[-1]
            is_word = not isinstance(last.value, dict | list)
            is_prose = isinstance(last.value, str) and self._is_prose(
                document, last.path, last.value
            )
            holds.append(last.place.member if is_word and not is_prose else last.place.last)
        return min((hold for hold in holds if hold is not None), default=None)

    def _is_prose(self, document: Document, path: Path, text: str) -> bool:
        assert document.schema
        place = Place(document.schema, path)
        may_be_absent = place.nullable and len(text) <= LONGEST_ABSENCE
        return bool(text) and not (place.choices or place.patterned or may_be_absent)

    def _doubtful_escape(self, string: Written) -> int:
        """The first backslash that may have to be doubled, or else the last token."""
        tokens = self._buffer.tokens
        if self._escape is None or self._escape < string.start:
            self._escape = string.start
        letters = rb"[bfnrt]" if "\\" in self._plan.literal_text else rb"[bf]|(?<=:\\)[nrt]"
        doubtful = re.compile(rb"\\(?:%b)" % letters)
        while self._escape < len(tokens) - 1 and not doubtful.search(self._spell(self._escape, 2)):
            self._escape += 1
        return self._escape

    def _spell(self, start: int, count: int | None = None) -> bytes:
        tokens = self._buffer.tokens[start : None if count is None else start + count]
        return self._plan.vocabulary.spell(token.id for token in tokens)

    def _compare(self, override: _Override) -> str:
        at, vocabulary = override.position, self._plan.vocabulary
        if override.masked.id in vocabulary.ends:
            return "meaning"
        before, wanted = (
            self._spell(max(0, at - 4), min(at, 4)),
            vocabulary.pieces[override.masked.id],
        )
        return overrides.compare(before, wanted, self._spell(at), in_string=override.in_string)

    def _own_tokens(self, override: _Override) -> list[Token]:
        masked = override.masked
        wanted = Token(masked.id, probability=masked.probability)
        return [*self._buffer.tokens[: override.position], wanted]

    def _override(self, transcript: Transcript, override: _Override, is_layout: bool) -> Examining:
        own = self._own_tokens(override)
        document = transcript.document_at(own)
        if document is None or not self._is_inside(document, override):
            self._in_markup += [] if is_layout else [override]
            return None
        if not self._plan.checks_meaning_of(document.output):
            return None
        if self._is_endless_number(document):
            return transcript.backtrack_to(transcript.text, unless_next=b"0123456789")
        check = ValueCheck(transcript, document, self.refusals)
        if override.masked.id in self._plan.vocabulary.ends:
            # A model that stops short has either finished, or lost its way in text that is not its
            # own. Both ways, its own text tells the whole value.
            departure = self._departures.get(document.call, own)
            self._departures[document.call] = None
            return (yield from check.whole(departure)) if departure else None
        self._departures.setdefault(document.call, own)
        if is_layout or self._is_settled(document, override):
            return None
        backtrack = yield from check.at_override(own)
        if check.found_nothing and document.call is not None:
            self._in_markup.append(override)
        return backtrack

    def _is_endless_number(self, document: Document) -> bool:
        """Whether a model that wants something else is being given digit after digit."""
        last = self._buffer.tokens[-_MOST_IMPOSED_DIGITS:]
        in_number = document.checker.open_scalar is not None and not document.checker.in_string
        imposed = len(last) == _MOST_IMPOSED_DIGITS and all(token.masked for token in last)
        return in_number and imposed and self._spell(-_MOST_IMPOSED_DIGITS).isdigit()

    def _is_inside(self, document: Document, override: _Override) -> bool:
        """Whether the override may concern the document's value, and not only what follows it."""
        values = document.checker.values
        if not values or values[-1].path or override.position <= values[-1].place.last:
            return True
        if document.call is None:
            return not document.is_container
        end = document.ended_at
        is_near = end is None or override.position <= end + _AFTER_A_CALL
        is_end = override.masked.id in self._plan.vocabulary.ends
        return self._plan.dialect.tags is not None and is_near and not is_end

    def _is_settled(self, document: Document, override: _Override) -> bool:
        """Whether the override only says again what is known of a value."""
        path = override.path
        if any(self.refusals.is_settled(document.call, path[:depth]) for depth in range(len(path))):
            return True
        piece = self._plan.vocabulary.pieces[override.masked.id]
        ends_it = path and piece.lstrip(b"\"'").startswith((b",", b"}"))
        return self.refusals.is_settled(document.call, path) and not ends_it

    def _markup(self, transcript: Transcript) -> Examining:
        """Asks whether the model meant the call that has just opened, or one more at the end."""
        documents = self._buffer.documents
        has_opened, self._opened = len(documents) > self._opened, len(documents)
        if not (self._in_markup and (has_opened or transcript.ended)):
            return None
        departures, self._in_markup = list(map(self._own_tokens, self._in_markup)), []
        if not has_opened:
            return (yield from calls.missed_call(transcript, departures))
        document = documents[-1]
        found = yield from calls.intended_call(transcript, document, departures)
        if not isinstance(found, IntendedValue):
            return found
        assert found.refusal.keyword == TOOL
        self.refusals.add(document.call, found, document.named_until - 1)
        self.refusals.settle(document.call, (), document.named_until - 1)
        return None

    def _value(self, transcript: Transcript, document: Document, written: Written) -> Examining:
        """Looks again at a valid value that may not be what it seems."""
        value, plan = written.value, self._plan
        if isinstance(value, dict | list) or self.refusals.is_settled(document.call, written.path):
            return None
        check = ValueCheck(transcript, document, self.refusals)
        if passed_over := self._passed_over(written):
            yield from check.at_runner_up(self._own_tokens(passed_over))
        is_unescaped = isinstance(value, str) and may_be_unescaped(value, plan.literal_text)
        conventions = plan.conventions
        if (
            is_unescaped
            or says_nothing(value, conventions)
            or localized(value, conventions) != value
        ):
            if backtrack := check.as_written(written):
                self._departures.setdefault(document.call, list(self._buffer.tokens))
            return backtrack
        return None

    def _passed_over(self, written: Written) -> _Override | None:
        """A model that has read the limits may have the user's word as a runner-up."""
        conventions = self._plan.conventions
        for at in range(written.start, written.place.first + 1):
            masked = self._buffer.tokens[at].masked
            if not (masked and masked.runner_up and masked.probability >= _LEAST_RUNNER_UP):
                continue
            start = self._plan.vocabulary.spelling(masked.id).strip()
            if not (start.isalnum() or start == "-"):
                continue
            begins_a_word = re.search(rf"(?i)(?<!\w){start}", conventions.text)
            if begins_a_word and not is_mentioned(written.value, conventions):
                return _Override(at, masked, written.path, in_string=False)
        return None
