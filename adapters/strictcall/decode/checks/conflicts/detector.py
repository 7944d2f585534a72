"""Follows a reply token by token, and decides what each override comes to."""

import hashlib
import re
import sys
from collections import deque
from typing import Literal, NamedTuple

from strictcall.chat.reply.escapes import may_be_unescaped
from strictcall.coercion import LONGEST_ABSENCE, is_mentioned, localized
from strictcall.decode.checks import Backtrack, Check, Examining, State
from strictcall.decode.checks.conflicts import calls
from strictcall.decode.checks.conflicts.reconcile import IntendedValue, says_nothing
from strictcall.decode.checks.conflicts.refusals import Address, Refusals
from strictcall.decode.checks.conflicts.transcript import Transcript
from strictcall.decode.checks.conflicts.values import ValueComparison
from strictcall.decode.plan import Jobs, Plan
from strictcall.decode.reader import Document, ReplyBuffer
from strictcall.decode.values import ParsedValue, ValidationFailure
from strictcall.engine.job import MaskedToken, Token
from strictcall.messages import TOOL, Conflict
from strictcall.pointer import Path
from strictcall.schema.check.places import Place, Refusal

_LEAST_RUNNER_UP = 0.05
_MOST_IMPOSED_DIGITS = 16
# A tag that closes a value inside a call is told from the call's own end within so many tokens.
_AFTER_A_CALL = 1

# Below this, the model had no first choice to speak of.
LEAST_PROBABILITY = 0.08
_ENDS_IN_WORD = re.compile(rb"[\w\x80-\xff.+-]\Z")
_CLOSERS = (b"]", b"}", b")")


class _Override(NamedTuple):
    position: int
    masked: MaskedToken
    # The innermost value that was open before it.
    path: Path
    in_string: bool


class ConflictCheck(Check):
    """Finds values that the grammar changed. The first intended value meets the final one."""

    def __init__(self, plan: Plan, jobs: Jobs, buffer: ReplyBuffer) -> None:
        self.refusals = Refusals(plan)
        self._plan = plan
        self._jobs = jobs
        # By call: the tokens as far as the first place at which the model's own text was left.
        self._departures: dict[int | None, list[Token] | None] = {}
        self._failed: Address | None = None
        # The texts that have been demanded. Demanding one again would never end.
        self._demanded: set[tuple[bytes, frozenset[bytes]]] = set()
        self.restart(buffer, Backtrack([], set()))

    def restart(self, buffer: ReplyBuffer, backtrack: Backtrack) -> None:
        if backtrack.resamples:
            self.refusals.forget_after(len(backtrack.kept), self._failed)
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

    def before_token(self, masked: MaskedToken | None) -> None:
        buffer = self._buffer
        if not (masked and _is_override(masked)):
            return
        before = self._spell(0)
        wanted = before + self._plan.vocabulary.pieces[masked.id]
        if len(before) < self._dictated or (self._banned and wanted.startswith(self._banned)):
            return
        reader = buffer.document.reader if buffer.document else None
        path, in_string = (reader.open_path, reader.in_string) if reader else ((), False)
        self._pending.append(_Override(len(buffer.tokens), masked, path, in_string))

    def examine(self, state: State) -> Examining:
        if state.end == "stuck":
            return None
        failure, floor = state.buffer.failure, sys.maxsize if state.closing else state.floor
        backtrack = yield from self._intended(floor, ended=bool(state.end or failure))
        if backtrack and self._is_new(backtrack):
            return backtrack
        if failure:
            self._note_failure(state.buffer.document, failure)
        return None

    def conflicts(self) -> list[Conflict]:
        return self.refusals.conflicts(self._buffer.documents) if self.refusals else []

    def _is_new(self, backtrack: Backtrack) -> bool:
        text = self._plan.vocabulary.spell(token.id for token in backtrack.kept)
        key = (hashlib.sha256(text + backtrack.demanded).digest(), frozenset(backtrack.refused))
        is_new = key not in self._demanded
        self._demanded.add(key)
        return is_new

    def _intended(self, floor: int, *, ended: bool) -> Examining:
        """Returns the way to what the model meant, if the reply has left it.

        The first `floor` tokens stay as they are. `ended` says that no more tokens are to come.
        """
        buffer = self._buffer
        has_opened = len(buffer.documents) > self._opened
        if not (self._pending or self._in_markup or buffer.ended or has_opened):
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

    def _note_failure(self, document: Document | None, failure: ValidationFailure) -> None:
        """A value that fails a check after the grammar was the model's own."""
        if document and document.schema and (written := failure.written):
            refusal = Place(document.schema, written.path).refusal(written.value)
            if refusal is None:
                keyword = "uniqueItems" if "uniqueItems" in failure.reason else "validator"
                refusal = Refusal(keyword, failure.message)
            intended = IntendedValue(written.path, written.value, refusal)
            self.refusals.add(document.call, intended, written.place.member)
            self._failed = (document.call, written.path)
            # From here on the text is a search for a valid value, and no longer the model's own.
            self._departures[document.call] = None

    def held_from(self, buffer: ReplyBuffer) -> int | None:
        if self._plan.request.refuses(self.conflicts()):
            return 0
        if self._pending or buffer.ended:
            return 0
        document = buffer.document
        if document is None or not self._plan.checks_meaning_of(document.output):
            return (
                self._in_markup[0].position if self._in_markup and buffer.parser.in_call else None
            )
        if document.schema is None:
            return document.first_token if document.pieces else None
        reader = document.reader
        if scalar := reader.open_scalar:
            if not self._is_prose(document, scalar.path, scalar.value.partition('"')[2]):
                return scalar.place.member
            return self._doubtful_escape(scalar)
        holds = [reader.open_gap]
        if reader.values and (reader.values[-1].path or not document.is_container):
            # Only the next token shows whether the model meant it to end there.
            last = reader.values[-1]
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

    def _doubtful_escape(self, string: ParsedValue) -> int:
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
        return _layout_or_meaning(before, wanted, self._spell(at), in_string=override.in_string)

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
        check = ValueComparison(transcript, document, self.refusals)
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
        in_number = document.reader.open_scalar is not None and not document.reader.in_string
        imposed = len(last) == _MOST_IMPOSED_DIGITS and all(token.masked for token in last)
        return in_number and imposed and self._spell(-_MOST_IMPOSED_DIGITS).isdigit()

    def _is_inside(self, document: Document, override: _Override) -> bool:
        """Whether the override may concern the document's value, and not only what follows it."""
        values = document.reader.values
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
        if not (has_opened or (self._in_markup and transcript.ended)):
            return None
        departures, self._in_markup = list(map(self._own_tokens, self._in_markup)), []
        if not has_opened:
            return (yield from calls.missed_call(transcript, departures))
        document = documents[-1]
        found = None
        if departures:
            found = yield from calls.intended_call(transcript, document, departures)
        found = found or calls.runner_up_tool(transcript, document)
        if not isinstance(found, IntendedValue):
            return found
        assert found.refusal.keyword == TOOL
        self.refusals.add(document.call, found, document.named_until - 1)
        self.refusals.settle(document.call, (), document.named_until - 1)
        return None

    def _value(self, transcript: Transcript, document: Document, written: ParsedValue) -> Examining:
        """Looks again at a valid value that may not be what it seems."""
        value, plan = written.value, self._plan
        if isinstance(value, dict | list) or self.refusals.is_settled(document.call, written.path):
            return None
        check = ValueComparison(transcript, document, self.refusals)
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

    def _passed_over(self, written: ParsedValue) -> _Override | None:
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


def _is_override(masked: MaskedToken | None) -> bool:
    return masked is not None and not masked.runner_up and masked.probability >= LEAST_PROBABILITY


def _layout_or_meaning(
    before: bytes, wanted: bytes, written: bytes, *, in_string: bool
) -> Literal["layout", "meaning", "undecided"]:
    """How the `wanted` token differs from what was `written` in its place, and since."""
    if in_string and wanted[:1] != written[:1]:
        return "meaning"
    own, forced = _essence(wanted), _essence(written)
    if not forced.startswith(own):
        return "undecided" if own.startswith(forced) else "meaning"
    # Such a token only begins a word or a number, and the rest of that is unknown.
    if _ENDS_IN_WORD.search(wanted) or (wanted.endswith(b" ") and b"\n" not in wanted):
        return "meaning"
    if not wanted[-1:].isspace():
        # `<` may begin another tag than the `</` that was written. After `{` comes a key.
        return "meaning" if written.startswith(wanted) and not wanted.endswith(b"{") else "layout"
    # A line break says whether the model had more to write: it comes before a closing bracket
    # after a value, and before a value after anything else.
    following = forced[len(own) :][:1]
    if not following:
        return "undecided"
    if (before + wanted).rstrip().endswith((b"[", b"{", b"(", b",", b":")):
        return "meaning" if following in _CLOSERS else "layout"
    return "layout" if following in (*_CLOSERS, b"<") else "meaning"


def _essence(text: bytes) -> bytes:
    return b"".join(text.split()).replace(b"'", b'"')
