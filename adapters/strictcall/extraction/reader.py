"""Gets the items of one piece from the model."""

import dataclasses
import json
import math
from collections import abc
from decimal import Decimal
from typing import Any

from strictcall.driver import Program
from strictcall.errors import (
    ContextOverflowError,
    InvalidRequestError,
    RepetitionError,
    TruncatedError,
)
from strictcall.examples import Examples
from strictcall.extraction.items import Item
from strictcall.extraction.locations import Location, Locator, normalised
from strictcall.extraction.pieces import Piece
from strictcall.extraction.prompts import Questions
from strictcall.extraction.records import Record, record_of
from strictcall.messages import Reply, Request
from strictcall.options.request import Options
from strictcall.outputs.types import Choice, as_output
from strictcall.result import Result
from strictcall.runtime import Runtime
from strictcall.schema import Quote, Sources
from strictcall.schema.quotes.quote import Finder, finding
from strictcall.schema.shapes import String
from strictcall.schema.solve.prune import reachable
from strictcall.strategies.tell import conflict_warnings, error_for

# Small models overlook items in longer pieces.
_SMALL_MODEL_BYTES = 2**30
_SMALL_MODEL_PIECE, _PIECE, _SHORTEST_PIECE = 112, 512, 32
# The part of the context that is left for each token of a piece: JSON is wordier than prose.
_ROOM = 4
# Items that the piece does not spell out stand, unless the model gives its "Yes" less than this.
_DOUBT = 0.15
_YES_OR_NO = as_output(Choice(["Yes", "No"]))
NO_EXAMPLES = {"examples": None, "example_ranker": None}
_CHANGE_NO_REPLY = {"timeout", "cache_prompt", "cache_salt", "max_tools", "tool_ranker"}
# A ranker is known by the nearest examples that it gives for so many of them.
_PROBES, _NEAREST = 4, 8


class PieceReader:
    def __init__(self, runtime: Runtime, questions: Questions, options: Options) -> None:
        self._runtime = runtime
        self._ask = runtime.reply_to
        self._questions = questions
        self._given = self._options = options
        # What would fail every piece fails here.
        trial = runtime.prepare(self._for_items(["."]))
        if options.examples:
            # They give way to a piece, so they do not make it smaller.
            trial = runtime.prepare(self._for_items(["."]).with_options(**NO_EXAMPLES))
        self._fixed_tokens = trial.prompt_tokens
        self._with_defaults = trial.request.options
        # Conflicts count only in the items that are handed on, from a checkpoint too.
        self._on_conflict = self._with_defaults.on_conflict
        self.warns = self._on_conflict in ("warn", "tell")
        if self._on_conflict != "raise":
            self._options = options.model_copy(update={"on_conflict": "allow"})
        shapes = (shape for value in reachable(questions.item.root) for shape in value.shapes)
        choices = (shape.choices or () for shape in shapes if isinstance(shape, String))
        self._labels = {normalised(label) for labels in choices for label in labels}

    def count_tokens(self, text: str) -> int:
        return len(self._runtime.vocabulary.encode_text(text))

    def piece_tokens(self, asked: int | None) -> int:
        """The size of a piece, which leaves room for the instructions and the reply."""
        size = self._runtime.context_size
        room = size - self._fixed_tokens
        small = self._runtime.path.stat().st_size < _SMALL_MODEL_BYTES
        tokens = asked or min(_SMALL_MODEL_PIECE if small else _PIECE, room // _ROOM)
        if tokens >= room or not (asked or tokens >= _SHORTEST_PIECE):
            raise ContextOverflowError(
                f"The instructions and the schema take {size - room} of the context's {size} "
                f"tokens, which leaves too few for a piece of {asked or _SHORTEST_PIECE} and its "
                "items. Raise n_ctx" + (" or lower piece_tokens." if asked else ".")
            )
        return tokens

    def identity(self) -> str:
        """All that decides the replies, apart from the piece."""
        facts = [self._runtime.identity, self._questions.items.key]
        return self._describe(facts, deciding(self._given))

    def format_1_identity(self) -> str | None:
        """None if the job has something that such a checkpoint did not record."""
        chosen, path = self._with_defaults, self._runtime.path
        if self._runtime.is_customised or chosen.locale or chosen.timezone:
            return None
        options = self._given.model_dump(exclude={"timeout"}, exclude_unset=True)
        if self._on_conflict in (None, "warn", "tell"):
            options["on_conflict"] = "allow"
        # A schema's key had four parts then.
        schema = self._questions.items.key[:4]
        return self._describe([path.name, path.stat().st_size, schema], options)

    def read(self, piece: Piece) -> Program[Record]:
        record = yield from self._read([piece.text], examples=True)
        written = (f"{entry.text} {[it.wanted for it in entry.conflicts]}" for entry in record)
        if self._questions.is_from_examples(" ".join(written), piece.text):
            record = yield from self._read([piece.text], examples=False)
        return record

    def items(self, piece: Piece, record: Record) -> list[Item]:
        """Validates each, and gives its quotes their offsets in the whole document."""
        for entry in record:
            self._check_conflicts(entry)
        items, sources = [], Sources([piece.text])
        locations = Locator(piece.text).locate(entry.text for entry in record)
        for entry, location in zip(record, locations, strict=True):
            with finding(_finder(piece, sources, location)):
                value = self._questions.item.load(entry.text)
            result: Result[Any] = dataclasses.replace(entry, value=value, source=piece.source)
            items.append(Item(piece, location, result))
        return items

    def _check_conflicts(self, entry: Result[None]) -> None:
        refused = tuple(
            conflict
            for conflict in entry.conflicts
            if self._on_conflict == "raise" or (self._on_conflict is None and conflict.given)
        )
        if refused:
            reply = Reply(entry.text, "", (), "stop", entry.usage, entry.timings, entry.text)
            raise error_for(dataclasses.replace(reply, conflicts=refused))

    def _check_array(self, reply: Reply, locator: Locator) -> abc.Iterator[Warning]:
        """A conflict of the whole array goes with no item, and may stand for a lost one."""
        lost = tuple(
            conflict
            for conflict in reply.conflicts
            if not conflict.path
            and isinstance(conflict.wanted, dict)
            and locator.spells(conflict.wanted)
        )
        if lost and self._on_conflict is None:
            raise error_for(dataclasses.replace(reply, conflicts=lost))
        if self.warns:
            yield from conflict_warnings("warn", lost)

    def _describe(self, facts: list[Any], options: dict[str, Any]) -> str:
        prompt = [message.content for message in self._questions.for_items("")]
        return json.dumps([*facts, prompt, options], sort_keys=True, default=repr)

    def _read(self, parts: list[str], *, examples: bool) -> Program[Record]:
        """`parts` are the piece, or what is left of it."""
        text = "\n".join(parts)
        locator, size = Locator(text), self.count_tokens(text)
        # A model that has nothing to report may write for ever, so it gets its room in steps.
        limits = [None] if self._options.max_tokens else [size // 2 + 32, _ROOM * size + 64, None]
        said_no: bool | None = None
        for limit in limits:
            cut: TruncatedError | None = None
            try:
                reply = yield from self._ask(self._for_items(parts, examples=examples, limit=limit))
            except TruncatedError as error:
                reply, cut = error.partial, error
            yield from self._check_array(reply, locator)
            record = record_of(reply)
            locations = locator.locate(entry.text for entry in record)
            held = self._held(record, locations, locator)
            # One item that is spelled out in full vouches for the others.
            in_full = any(1 < len(it.spans) == len(it.values) for it in locations)
            if said_no is None and len(held) < len(record) and not in_full:
                said_no = (yield from self._ask(self._whether_any(text))).text == "No"
            if said_no and not held:
                return []
            if cut is None:
                return held if said_no else record
            repeats = [at for at, location in enumerate(locations) if location.is_repeat]
            count = min(repeats, default=len(record))
            is_loop = len(repeats) > 1 or isinstance(cut, RepetitionError)
            if is_loop and any(location.anchor is not None for location in locations[:count]):
                return (yield from self._read_past_loop(parts, count, examples, bool(said_no)))
        assert cut
        raise cut

    def _read_past_loop(
        self, parts: list[str], count: int, examples: bool, said_no: bool
    ) -> Program[Record]:
        """The `count` items before the loop, and then those of the text without their rows."""
        # Only a whole reply has its conflicts and confidences.
        request = self._for_items(parts, examples=examples)
        request = dataclasses.replace(request, output=self._questions.array(count))
        # The user's examples may have more items than this array.
        reply = yield from self._ask(request.with_options(on_conflict="allow", **NO_EXAMPLES))
        locator, record = Locator("\n".join(parts)), record_of(reply)
        locations = locator.locate(entry.text for entry in record)
        if said_no:
            record = self._held(record, locations, locator)
        rest = locator.without(locations)
        if sum(map(len, rest)) >= sum(map(len, parts)):
            raise RepetitionError("The model repeats an item, and does not get past it.", reply)
        return record + ((yield from self._read(rest, examples=examples)) if rest else [])

    def _held(self, record: Record, locations: list[Location], locator: Locator) -> Record:
        """The items that the text holds, as they were written or before the schema refused them."""
        return [
            entry
            for entry, location in zip(record, locations, strict=True)
            if self._is_spelled(location)
            or any(locator.spells(conflict.wanted) for conflict in entry.conflicts)
        ]

    def _is_spelled(self, location: Location) -> bool:
        """Whether the text spells two of its values, or all that a text could spell."""
        values = {path: it for path, it in location.values.items() if not isinstance(it, bool)}
        missing = [value for path, value in values.items() if path not in location.spans]
        # A made-up item takes its words from any sentence, and has 0 or 1 for its numbers.
        has_a_number = any(isinstance(values[path], int | Decimal) for path in location.spans)
        if not has_a_number and (0 in missing or 1 in missing):
            return False
        return len(location.spans) > 1 or bool(location.spans and self._labels.issuperset(missing))

    def _for_items(
        self, parts: list[str], *, examples: bool = True, limit: int | None = None
    ) -> Request:
        changes: dict[str, Any] = {"max_tokens": limit, "on_length": "raise"} if limit else {}
        if self._questions.item.has_quotes:
            changes["sources"] = tuple(parts)
        return Request(
            self._questions.for_items("\n".join(parts), examples=examples),
            self._options.model_copy(update=changes),
            output=self._questions.items,
            truncation="value",
            with_confidence=True,
        )

    def _whether_any(self, text: str) -> Request:
        yes = self._runtime.vocabulary.encode_text("Yes", continuation=True)[0]
        thinking = {"enable_thinking", "reasoning_budget", "chat_template_kwargs"}
        shared = self._options.model_dump(
            include={"timeout", "cache_prompt", "cache_salt", *thinking}, exclude_unset=True
        )
        own = {"temperature": 0, "logit_bias": {yes: math.log(1 / _DOUBT - 1)}}
        options = Options.model_validate({**own, **shared, "on_conflict": "allow"})
        prompt = self._questions.whether_any(text)
        return Request(prompt, options, output=_YES_OR_NO, truncation="value")


def deciding(options: Options) -> dict[str, Any]:
    """Those that decide a reply, in a form that is the same in every process."""
    facts = options.model_dump(exclude={*_CHANGE_NO_REPLY, "example_ranker"}, exclude_unset=True)
    if options.example_ranker is not None:
        # Its repr may hold an address, or leave out its model.
        examples, ranker = Examples.of(options.examples or ()), options.example_ranker
        nearest = (examples.nearest(it.input, _NEAREST, ranker) for it in examples[:_PROBES])
        facts["example_ranker"] = [[it.position for it in found] for found in nearest]
    return facts


def check_options(request: Request) -> Options:
    fixed = request.options.model_fields_set & {"sources", "prefill", "continue_final_message"}
    if request.scored:
        fixed = {"logprobs"}
    if request.tools or request.output or fixed:
        raise InvalidRequestError(
            f"extract takes no {min(fixed, default='tools or other output')}."
        )
    return request.options


def _finder(piece: Piece, sources: Sources, location: Location) -> Finder:
    """A passage that the piece has several times gets the place that is nearest to its item."""

    def find(passage: str) -> Quote | None:
        wanted = normalised(passage)
        own = (span for path, span in location.spans.items() if location.values[path] == wanted)
        near = next(own, (0, 0))[0]
        quote = min(sources.places(passage), key=lambda it: abs(it.start - near), default=None)
        return quote and Quote(quote, piece.source, piece.start + quote.start)

    return find
