"""Decides, as each value ends, whether it is what the model wanted."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from strictcall.coercion import LONGEST_ABSENCE, Conventions, is_same, means_absent, readings
from strictcall.engine.job import Rival, Token
from strictcall.exact_json import plain
from strictcall.messages import Conflict
from strictcall.schema.places import Place, Refusal
from strictcall.turn.buffer import Document, ReplyBuffer
from strictcall.turn.checker import Fault, Path, Written, pointer
from strictcall.turn.conflicts import respelling
from strictcall.turn.conflicts.probe import Wanted, probe
from strictcall.turn.jobs import Jobs
from strictcall.turn.plan import Plan
from strictcall.turn.rewind import Fork

# A call's index, or None for the answer, and a path in it.
Address = tuple[int | None, Path]


class Finding(NamedTuple):
    """A conflict, with what it takes to explain it to the model."""

    conflict: Conflict
    path: Path
    reason: str


class _Wish(NamedTuple):
    value: Any
    refusal: Refusal
    # The token at which the value's member begins.
    position: int
    # The value that says the same in the schema's form, if there is one.
    reading: Sequence[Any] = ()


class Judge:
    """It outlives rewinds, so that a wish is held against whatever is written in the end."""

    def __init__(self, plan: Plan, jobs: Jobs) -> None:
        self._signs = plan.signs
        # For a value that was spelled anew, the tokens in which the model gave it.
        self.own_tokens: dict[Address, list[Token]] = {}
        self._plan = plan
        self._jobs = jobs
        self._wishes: dict[Address, _Wish] = {}
        self._decided: set[Address] = set()
        self._floor = 0

    @property
    def first_conflict(self) -> int | None:
        return min((it.position for it in self._wishes.values() if not it.reading), default=None)

    def held_from(self, buffer: ReplyBuffer) -> int | None:
        """The first token of a member that may yet be spelled anew or left out."""
        document = buffer.document
        if document is None or document.schema is None:
            return None
        if (scalar := document.checker.open_scalar) is None:
            return document.checker.open_gap
        place = Place(document.schema, scalar.path)
        is_prose = scalar.value.startswith('"') and not (place.choices or place.patterned)
        may_be_absent = place.nullable and len(scalar.value[1:]) <= LONGEST_ABSENCE
        begun = len(scalar.value) > 1
        doubted = self._signs.in_scalar(buffer.tokens, scalar, free=True) is not None
        return (
            None if is_prose and begun and not (may_be_absent or doubted) else scalar.place.member
        )

    def examine(
        self,
        tokens: Sequence[Token],
        document: Document,
        written: Written,
        last: Rival | None,
        floor: int,
    ) -> Generator[None, None, list[Fork]]:
        """Returns the ways to write the value better, if there are any.

        `last` is what the model wanted in place of the end, if the output ends with this value.
        The first `floor` tokens have been streamed.
        """
        self._floor = floor
        address, value = (document.call, written.path), written.value
        if address in self._decided or document.schema is None or isinstance(value, dict):
            return []
        rivals = any(token.rival for token in tokens[written.place.member :])
        goes_on = self._signs.goes_on(written, last, tokens)
        if not (rivals or last or goes_on or (isinstance(value, str) and means_absent(value))):
            return []
        place = Place(document.schema, written.path)
        says_nothing = isinstance(value, str) and means_absent(value) and value not in place.choices
        if says_nothing and place.nullable:
            return self._respell(tokens, document, written, Wanted(None, []), None)
        if rivals and written.path and self._signs.wanted_to_close(tokens, written):
            self._note_early_end(document, written)
        clear = self._first_sign(tokens, written, place, goes_on, at_end=last is not None)
        is_word = not (place.patterned or isinstance(value, list))
        faint = self._signs.passed_over(tokens, written) if is_word else None
        if (at := faint if clear is None else clear) is None:
            return []
        # A second choice is one that the model would not go on with by itself.
        rival = tokens[at].rival if clear is None else None
        kept = [*tokens[:at], *([Token(rival.id)] if rival else [])]
        wanted = yield from probe(self._plan, self._jobs, kept, document, written)
        if wanted is None or (rival and not self._signs.in_prompt(wanted.value)):
            return []
        return self._weigh(tokens, document, written, place, wanted)

    def note_fault(self, document: Document | None, fault: Fault) -> None:
        """A value that fails a check after the grammar was the model's own."""
        if document and document.schema and (written := fault.written):
            refusal = Place(document.schema, written.path).refusal(written.value)
            if refusal is None:
                keyword = "uniqueItems" if "uniqueItems" in fault.reason else "validator"
                refusal = Refusal(keyword, fault.reason.partition("is not valid: ")[2])
            self._wish((document.call, written.path), written, written.value, refusal)

    def forget_from(self, position: int) -> None:
        """After a rewind, later values are written anew, and are judged anew."""
        stale = [address for address, wish in self._wishes.items() if wish.position > position]
        for address in stale:
            if self._wishes[address].refusal.keyword not in ("validator", "uniqueItems"):
                del self._wishes[address]
                self._decided.discard(address)

    def findings(self, buffer: ReplyBuffer) -> list[Finding]:
        final = {
            (document.call, written.path): written.value
            for document in (buffer.documents if self._wishes else ())
            for written in document.checker.values
        }
        found = []
        for (call, path), wish in self._wishes.items():
            written = final.get((call, path))
            # Leaving out a repeated item loses nothing.
            harmless = wish.refusal.keyword == "uniqueItems" and (call, path) not in final
            granted = written in wish.reading or is_same(wish.value, written, Conventions())
            if (call, ()) in final and not (harmless or granted):
                conflict = Conflict(pointer(path), wish.value, written, wish.refusal.keyword, call)
                found.append(Finding(conflict, path, wish.refusal.reason))
        return found

    def _first_sign(
        self, tokens: Sequence[Token], written: Written, place: Place, goes_on: bool, at_end: bool
    ) -> int | None:
        """The token from which on the value is not the model's own."""
        if isinstance(written.value, list):
            return written.place.last if self._signs.wanted_more_items(tokens, written) else None
        at = self._signs.in_scalar(tokens, written, free=place.takes_any_text)
        if at is None and goes_on:
            at = len(tokens) if at_end else written.place.last
        before = range(written.place.first, at or 0)
        return next((position for position in before if tokens[position].forced), at)

    def _weigh(
        self,
        tokens: Sequence[Token],
        document: Document,
        written: Written,
        place: Place,
        wanted: Wanted,
    ) -> list[Fork]:
        if not written.path:
            wanted = wanted._replace(value=_unwrapped(wanted.value))
        address, refusal = (document.call, written.path), place.refusal(wanted.value)
        if wanted.value == written.value:
            return []
        groups = [
            *readings(
                wanted.value, place.choices, patterned=place.patterned, conventions=Conventions()
            ),
            [None] if means_absent(wanted.value) else [],
        ]
        for group in filter(None, map(plain, groups)):
            if valid := [reading for reading in group if not place.refusal(reading)]:
                if refusal and len(group) > 1:
                    reason = f"{refusal.reason}, and it can be read in more than one way"
                    self._wish(address, written, wanted.value, refusal._replace(reason=reason))
                elif refusal:
                    # It becomes a conflict only if the reading cannot be written after all.
                    wish = _Wish(wanted.value, refusal, written.place.member, valid)
                    self._wishes.setdefault(address, wish)
                is_written = valid[0] == written.value
                return (
                    [] if is_written else self._respell(tokens, document, written, wanted, valid[0])
                )
            if type(group[0]) in (int, float):
                # "2,400" is refused for its size, and not for being text.
                refusal = place.refusal(group[0])
        if refusal:
            self._wish(address, written, wanted.value, refusal)
        member = max(written.place.member, document.named_until)
        if means_absent(wanted.value) and place.optional and member >= self._floor:
            self._decided.add(address)
            paths = (it.path for it in document.checker.values if it.path)
            used = {path[-1] for path in paths if path[:-1] == written.path[:-1]}
            return respelling.omitting(self._plan, tokens, written, member, place.siblings - used)
        return []

    def _respell(
        self,
        tokens: Sequence[Token],
        document: Document,
        written: Written,
        wanted: Wanted,
        value: Any,
    ) -> list[Fork]:
        fork = respelling.replacing(self._plan, tokens, written, value)
        if fork is None or written.start < self._floor:
            return []
        address = (document.call, written.path)
        self._decided.add(address)
        self.own_tokens[address] = wanted.tokens or list(tokens[written.start :])
        return [fork]

    def _note_early_end(self, document: Document, written: Written) -> None:
        *parent, step = written.path
        if isinstance(step, str):
            refusal = Refusal("required", f"{step!r} is required")
            if document.schema and not Place(document.schema, written.path).optional:
                self._wish((document.call, written.path), written, None, refusal)
        else:
            values = document.checker.values
            items = [it.value for it in values if it.path and list(it.path[:-1]) == parent][:step]
            refusal = Refusal("minItems", f"{step} items are too few")
            self._wish((document.call, tuple(parent)), written, items, refusal)

    def _wish(self, address: Address, written: Written, value: Any, refusal: Refusal) -> None:
        self._wishes.setdefault(address, _Wish(value, refusal, written.place.member))


def _unwrapped(answer: Any) -> Any:
    """Asked for a bare value, a model that is used to objects writes `{"answer": true}`."""
    if isinstance(answer, dict) and len(answer) == 1:
        (inner,) = answer.values()
        return answer if isinstance(inner, dict) else inner
    return answer
