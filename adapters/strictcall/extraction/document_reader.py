"""Gets the one record of a document from the model: whole, or field by field."""

import dataclasses
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, is_mentioned, means_absent
from strictcall.documents.document import as_document
from strictcall.driver import Program
from strictcall.errors import (
    ContextOverflowError,
    InvalidRequestError,
    InvalidResultError,
    RepetitionError,
    TruncatedError,
)
from strictcall.examples import Examples
from strictcall.extraction.amounts import PlainAmounts
from strictcall.extraction.fields import (
    FieldQuestion,
    RecordField,
    RecordQuestion,
    fields_in,
    plain_fields_in,
)
from strictcall.extraction.findings import Findings
from strictcall.extraction.items import Item, merge
from strictcall.extraction.mentions import Mentions, is_stated, number_of
from strictcall.extraction.passages import Passages
from strictcall.extraction.pieces import Piece, Splitter, checked_overlap
from strictcall.extraction.prompts import Questions
from strictcall.extraction.reader import NO_EXAMPLES, PieceReader, deciding
from strictcall.extraction.second_look import SecondLook
from strictcall.messages import Conflict, Reply, Request
from strictcall.options.request import Options
from strictcall.outputs.types import JsonSchema
from strictcall.result import Result, result_of
from strictcall.runtime import Runtime
from strictcall.schema.check.places import Place
from strictcall.strategies.tell import error_for

# A change to how records are found or kept needs a new one, so that none is taken for another.
_VERSION = "document 2"
_PASSAGE_TOKENS, _SHORTEST_PASSAGE, _PASSAGES = 160, 32, 3
_MOST_RESERVED, _SECOND_ANSWER = 1024, 32
# Each is rendered before the first runs.
_PIECES_AT_ONCE = 16
_UNSTATED = "unstated"
_PASSAGE_BREAK = "\n\n"


class DocumentReader:
    def __init__(
        self,
        runtime: Runtime,
        item_type: object,
        instructions: str,
        options: Options,
        sizes: tuple[int | None, int | None],
    ) -> None:
        """`sizes` are `piece_tokens` and `overlap_tokens`."""
        self._runtime = runtime
        self._instructions = instructions
        self._sizes = sizes
        self._closed = not isinstance(item_type, JsonSchema) or item_type.closed
        self.schema = Questions(item_type, instructions).item
        self._question = RecordQuestion(self.schema, instructions, self._closed)
        self._pairs = Examples.of(options.examples or ())
        self._options = options
        self._for_whole = self._with_examples(self._question.as_examples(self._pairs))
        # What would fail every document fails here.
        runtime.prepare(self._request(self._question, ["."], self._for_whole))
        bare = options.model_copy(update=NO_EXAMPLES)
        trial = runtime.prepare(self._request(self._question, ["."], bare))
        self._with_defaults = trial.request.options
        self.on_conflict = self._with_defaults.on_conflict
        if self.on_conflict in ("warn", "tell"):
            # The warning comes with the record, from a checkpoint too.
            self._options = options.model_copy(update={"on_conflict": "allow"})
            self._for_whole = self._for_whole.model_copy(update={"on_conflict": "allow"})
        room = runtime.context_size - trial.prompt_tokens
        self._most_tokens = room - min(options.max_tokens or _MOST_RESERVED, room // 4)
        self._passage = sizes[0] or max(_SHORTEST_PASSAGE, min(_PASSAGE_TOKENS, room // 4))
        if self._passage > self._most_tokens:
            raise ContextOverflowError(
                f"The instructions and the schema take {trial.prompt_tokens} of the context's "
                f"{runtime.context_size} tokens, which leaves too few for a passage of "
                f"{self._passage} and the reply. Raise n_ctx."
            )
        self._splitter = self._splitter_of(self._passage)

    def identity(self) -> str:
        """All that decides a record, apart from the document."""
        options = deciding(self._for_whole)
        chosen, runtime = self._with_defaults, self._runtime
        facts = [_VERSION, runtime.identity, runtime.context_size, self.schema.key, self._sizes]
        facts += [self._question.about("")[0].content, [tuple(it) for it in self._pairs], options]
        facts += [chosen.on_conflict, chosen.locale, chosen.timezone]
        return json.dumps(facts, sort_keys=True, default=repr)

    def read(self, source: int, text: str) -> Program[Findings]:
        whole = Piece(source, 0, text)
        found = yield from self._read(whole)
        second_look = SecondLook(self._ask_again, whole, found, self._with_defaults.locale)
        yield from second_look.at(self._plain_fields)
        return found

    def _read(self, whole: Piece) -> Program[Findings]:
        if as_document(whole.text).scans:
            # No passage can be chosen from a picture.
            return (yield from self._read_whole(whole))
        if not whole.text.strip():
            raise InvalidRequestError("The document has no text.")
        pieces = list(self._splitter.pieces(whole.source, whole.text))
        if self._count_tokens(whole.text) <= self._most_tokens:
            try:
                return (yield from self._read_whole(whole))
            except TruncatedError as error:
                # Otherwise the text left too little of the context for a long record.
                if isinstance(error, RepetitionError) or self._with_defaults.max_tokens:
                    raise
        found = Findings()
        passages = Passages(pieces, min(_PASSAGES, self._most_tokens // self._passage))
        for field in self._fields:
            if field.is_list:
                yield from self._gather(field, whole, found)
            else:
                yield from self._look_up(field, passages, found)
        return found

    @cached_property
    def _fields(self) -> list[RecordField]:
        return fields_in(self.schema, self._closed)

    @cached_property
    def _plain_fields(self) -> list[RecordField]:
        return plain_fields_in(self.schema, self._closed)

    def _read_whole(self, whole: Piece) -> Program[Findings]:
        reply = yield from self._ask(self._question, [whole.text], self._for_whole)
        found = Findings(exact_json.loads(reply.text))
        found.count(reply.usage, reply.timings)
        found.add(result_of(reply, constrained=True))
        mentions = Mentions(whole, self._with_defaults.locale)
        if not isinstance(found.value, dict):
            # As a field with no name, whose paths have one more "/".
            found.add_spans({at[1:]: it for at, it in mentions.of_field("", found.value).items()})
            return found
        for name, value in list(found.value.items()):
            if self._is_stated(name, value, reply, [whole]):
                found.add_spans(mentions.of_field(name, value))
            else:
                self._leave_empty(name, value, found, "The document does not state")
        return found

    def _look_up(self, field: RecordField, passages: Passages, found: Findings) -> Program[None]:
        value = None
        for pieces in passages.for_field(field):
            texts = [it.text for it in sorted(pieces, key=lambda it: it.start)]
            for described in (True, False):
                reply = yield from self._ask_for(field, texts, described=described)
                found.count(reply.usage, reply.timings)
                value = exact_json.loads(reply.text)[field.name]
                if not field.is_echo(value):
                    break
            if self._is_stated(field.name, value, reply, pieces):
                found.value[field.name] = value
                found.add(result_of(reply, constrained=True))
                # The best passage comes last, so that its places stay.
                for piece in reversed(pieces):
                    mentions = Mentions(piece, self._with_defaults.locale)
                    found.add_spans(mentions.of_field(field.name, value))
                return
        self._leave_empty(field.name, value, found, "No passage was found that states")

    def _ask_for(self, field: RecordField, texts: list[str], *, described: bool) -> Program[Reply]:
        question = RecordQuestion(field.alone(described=described), self._instructions)
        pairs = [(text, {field.name: answer.get(field.name)}) for text, answer in self._pairs]
        return self._ask(question, texts, self._with_examples(question.as_examples(pairs)))

    def _ask_again(self, field: RecordField, text: str, nullable: bool) -> Program[Reply]:
        question = FieldQuestion(field, self._instructions, nullable=nullable)
        # Its answer is a part of the text, or is of no use.
        limit = self._options.max_tokens or self._count_tokens(text) + _SECOND_ANSWER
        changes = {"on_conflict": "allow", "on_length": "raise", "max_tokens": limit}
        options = self._options.model_copy(update=NO_EXAMPLES | changes)
        return self._ask(question, [text], options)

    def _gather(self, field: RecordField, whole: Piece, found: Findings) -> Program[None]:
        questions, inner = Questions(field.item_type(), self._instructions), field.item_key
        pairs = [
            (text, [{inner: it} if inner else it for it in answer.get(field.name) or []])
            for text, answer in self._pairs
        ]
        options = self._with_examples(questions.as_examples(pairs))
        if inner:
            options = options.model_copy(update={"on_conflict": "allow"})
        reader = PieceReader(self._runtime, questions, options)
        splitter = self._splitter_of(reader.piece_tokens(self._sizes[0]))
        pieces = list(splitter.pieces(whole.source, whole.text))
        items: list[Item] = []
        held: list[Item] = []
        for first in range(0, len(pieces), _PIECES_AT_ONCE):
            some = pieces[first : first + _PIECES_AT_ONCE]
            records = yield [reader.read(piece) for piece in some]
            for piece, record in zip(some, records, strict=True):
                if record:
                    found.count(record[0].usage, record[0].timings)
                settled, held = merge(held, reader.items(piece, record))
                items += settled
        values: list[Any] = []
        found.value[field.name] = values
        seen = set()
        for item in items + held:
            if inner and self.on_conflict is None:
                _check_plain_item(item.result)
            stated = item.location.values
            key = exact_json.dumps(stated, sort_keys=True)
            # A name that comes again is the same name. A row with an amount is another row.
            is_row = item.location.spans and any(
                number_of(it) is not None for it in stated.values()
            )
            if key in seen and (field.is_unique or not is_row):
                continue
            seen.add(key)
            path = f"{field.path}/{len(values)}"
            within = pointer.step(inner) if inner else ""
            values.append(pointer.get(exact_json.loads(item.result.text), within))
            found.add(item.result, path, within)
            spans = Mentions(item.piece, self._with_defaults.locale).of_item(item.location)
            found.add_spans({it.removeprefix(within): span for it, span in spans.items()}, path)

    def _is_stated(self, name: str, value: Any, reply: Reply, parts: Sequence[Piece]) -> bool:
        path, chosen = pointer.step(name), self._with_defaults
        if any(it.path == path and means_absent(it.wanted) for it in reply.conflicts):
            return False
        if any(as_document(it.text).scans for it in parts):
            # What a picture states cannot be checked.
            return not means_absent(value)
        conventions = Conventions(chosen.locale, chosen.timezone, [it.text for it in parts])
        if any(it.name == name and it.is_echo(value) for it in self._plain_fields):
            return is_mentioned(value, conventions)
        return is_stated(value, Place(self.schema, (name,)), conventions)

    def _leave_empty(self, name: str, value: Any, found: Findings, cause: str) -> None:
        place, path = Place(self.schema, (name,)), pointer.step(name)
        if not (place.nullable or place.optional):
            wrote = "" if means_absent(value) else f" The model wrote {value!s:.80}."
            raise InvalidResultError(
                f"{cause} {name!r}, which the schema requires.{wrote} "
                "If it may be missing, let it be null."
            )
        found.value[name] = None
        if not place.nullable:
            del found.value[name]
        if value is not None:
            found.fields.pop(path, None)
        if not means_absent(value):
            reason = "the text does not state it"
            wanted = exact_json.plain(value)
            found.conflicts.append(Conflict(path, wanted, None, _UNSTATED, reason=reason))

    def _ask(self, question: RecordQuestion, parts: list[str], options: Options) -> Program[Reply]:
        amounts = PlainAmounts(_PASSAGE_BREAK.join(parts), question.schema)
        # A scan's place is an offset into the text as it is.
        is_changed = amounts.is_changed and not as_document(parts[0]).scans
        shown = [PlainAmounts(it, question.schema).text for it in parts] if is_changed else parts
        reply = yield from self._runtime.reply_to(self._request(question, shown, options))
        if is_changed:
            value = amounts.restored(exact_json.loads(reply.text))
            reply = dataclasses.replace(reply, text=exact_json.dumps(value, ensure_ascii=False))
        return question.with_own_keys(reply)

    def _request(self, question: RecordQuestion, parts: list[str], options: Options) -> Request:
        if question.schema.has_quotes:
            # As plain text: the question shows the scans itself.
            options = options.model_copy(update={"sources": tuple(map(str, parts))})
        # One part keeps its scans.
        text = parts[0] if len(parts) == 1 else _PASSAGE_BREAK.join(parts)
        request = Request(question.about(text), options, output=question.schema)
        return dataclasses.replace(request, truncation="value", with_confidence=True)

    def _with_examples(self, examples: Examples) -> Options:
        return self._options.model_copy(update={"examples": examples} if examples else {})

    def _splitter_of(self, size: int) -> Splitter:
        return Splitter(self._count_tokens, size, checked_overlap(size, self._sizes[1]))

    def _count_tokens(self, text: str) -> int:
        return len(self._runtime.vocabulary.encode_text(text))


def _check_plain_item(item: Result[Any]) -> None:
    """The object around it is ours, so a key too many is reported and fails no document."""
    about_keys = ("properties", "additionalProperties")
    if refused := tuple(it for it in item.conflicts if it.given and it.keyword not in about_keys):
        reply = Reply(item.text, "", (), "stop", item.usage, item.timings, item.text)
        raise error_for(dataclasses.replace(reply, conflicts=refused))
