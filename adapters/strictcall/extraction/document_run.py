"""Runs many documents as one batch, and gives the record of each in order."""

import contextlib
import dataclasses
from collections import abc
from typing import Any

from strictcall import driver, pointer
from strictcall.documents.document import as_document, images_of
from strictcall.driver import Program, Task
from strictcall.errors import ConflictError, ConflictWarning, InvalidResultError, ModelClosedError
from strictcall.extraction.checkpoint import Checkpoint
from strictcall.extraction.disagreements import Disagreement
from strictcall.extraction.document_reader import DocumentReader
from strictcall.extraction.findings import Findings
from strictcall.extraction.pieces import Piece, text_of
from strictcall.extraction.run import Failure
from strictcall.messages import Conflict, Reply
from strictcall.result import Field, Result
from strictcall.runtime import Runtime
from strictcall.schema import Quote, Sources
from strictcall.schema.quotes.quote import finding
from strictcall.strategies.tell import conflict_warnings, error_for


class DocumentRun:
    def __init__(
        self, runtime: Runtime, reader: DocumentReader, checkpoint: Checkpoint | None
    ) -> None:
        self._runtime = runtime
        self._reader = reader
        self._checkpoint = checkpoint

    def outcomes(
        self, documents: abc.Iterable[Any], on_progress: abc.Callable[[float], None]
    ) -> abc.Generator[Result[Any] | Failure]:
        outcomes = driver.in_order(self._tasks(documents), max(1, self._runtime.sequences))
        try:
            for done, outcome in enumerate(outcomes, 1):
                if isinstance(outcome, Exception):
                    raise outcome
                on_progress(done)
                yield outcome
        finally:
            outcomes.close()
            if self._checkpoint:
                self._checkpoint.close()

    def _tasks(self, documents: abc.Iterable[Any]) -> abc.Iterator[Task[Result[Any] | Failure]]:
        for source, document in enumerate(documents):
            self._runtime.check_open()
            yield self._runtime.task(self._outcome(source, document))

    def _outcome(self, source: int, document: Any) -> Program[Result[Any] | Failure]:
        try:
            text = text_of(document, with_scans=self._runtime.sees_images)
            result = yield from self._read(source, text)
        except ModelClosedError:
            raise
        except Exception as error:  # Users' validators can raise anything.
            return Failure(Piece(source, 0, ""), error)
        if self._reader.on_conflict in ("warn", "tell"):
            refused, disagreeing = _parted(result.conflicts)
            yield from conflict_warnings("warn", refused)
            if disagreeing:
                yield ConflictWarning(disagreeing)
        return result

    def _read(self, source: int, text: str) -> Program[Result[Any]]:
        # Two scans may have the same text: none.
        scans = images_of(as_document(text)) if self._checkpoint else ()
        key = "\0".join([text, *(scan.url for scan in scans)])
        if self._checkpoint and (record := self._checkpoint.get(key)):
            # A validator may have changed since. Then the model is asked again.
            with contextlib.suppress(InvalidResultError):
                return self._result(source, text, Findings.of_record(record))
        found = yield from self._reader.read(source, text)
        result = self._result(source, text, found)
        if self._checkpoint:
            self._checkpoint.put(key, found.as_record())
        return result

    def _result(self, source: int, text: str, found: Findings) -> Result[Any]:
        entry, document = found.as_result(), as_document(text)
        if entry.conflicts and self._reader.on_conflict == "raise":
            reply = Reply(entry.text, "", (), "stop", entry.usage, entry.timings, entry.text)
            refused, disagreeing = _parted(entry.conflicts)
            if refused:
                raise error_for(dataclasses.replace(reply, conflicts=refused))
            raise ConflictError(disagreeing, reply, entry.conflicts)
        spans = {
            pointer.get(found.value, path): span
            for path, span in reversed(found.spans.items())
            if text[span.start : span.end] == pointer.get(found.value, path)
        }
        sources = Sources([text]) if self._reader.schema.has_quotes else None

        def find(passage: str) -> Quote | None:
            if span := spans.get(passage):
                return Quote(passage, source, span.start, document.page_at(span.start))
            places = sources.places(passage) if sources else []
            return Quote(places[0], source, places[0].start) if places else None

        with finding(find):
            value = self._reader.schema.load(entry.text)
        fields = dict(entry.fields)
        for path, span in found.spans.items():
            if path in fields:
                page = document.page_at(span.start)
                fields[path] = Field(fields[path].confidence, span.start, span.end, page)
        return dataclasses.replace(entry, value=value, fields=fields, source=source)


def _parted(conflicts: abc.Sequence[Conflict]) -> tuple[tuple[Conflict, ...], str]:
    """The values that were refused, and what there is to say of passages that disagree."""
    said = (it.described() for it in conflicts if isinstance(it, Disagreement))
    return tuple(it for it in conflicts if not isinstance(it, Disagreement)), " ".join(said)
