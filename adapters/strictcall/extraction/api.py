"""`strictcall.extract`."""

import contextlib
import os
from collections import abc
from typing import Any, Literal, TypeVar, Unpack, overload

from tqdm.auto import tqdm

from strictcall.errors import ExtractionWarning, InvalidRequestError, warn
from strictcall.extraction.checkpoint import Checkpoint
from strictcall.extraction.document_reader import DocumentReader
from strictcall.extraction.document_run import DocumentRun
from strictcall.extraction.pieces import Splitter, as_documents, checked_overlap
from strictcall.extraction.prompts import Questions
from strictcall.extraction.reader import PieceReader, check_options
from strictcall.extraction.run import Failure, Run
from strictcall.model import Model, runtime_of
from strictcall.options.request import RequestOptions
from strictcall.result import Result
from strictcall.wire.openai_chat.constraints import READERS
from strictcall.wire.openai_chat.request import parse_request

T = TypeVar("T")
_BAR = "{l_bar}{bar}| {n:.1f}/{total_fmt} documents [{elapsed}<{remaining}]"
_COUNTER = "{n:.1f} documents [{elapsed}]"
# A wrapper's defaults for its own replies, which say nothing about a list of items.
_NOT_INHERITED = (
    *READERS,
    *("max_tokens", "logprobs", "top_logprobs", "max_tools", "tool_ranker"),
    *("examples", "example_ranker"),
)
_FAILURES_NAMED = 20


class ExtractOptions(RequestOptions, total=False):
    """What `extract` takes besides the options of a call."""

    per: Literal["item", "document"]
    """Whether a result is each item of a document, as by default, or its one record."""
    instructions: str
    """Added to the question about each piece, such as "Only orders that were cancelled."."""
    piece_tokens: int | None
    """The size of a piece: 512, or 112 for a model under 1 GiB, or less if `n_ctx` is small."""
    overlap_tokens: int | None
    """The most that a piece repeats of the one before: a quarter of it, and at most 64."""
    progress: bool | None
    """Whether to show a progress bar. By default it shows if standard error is a terminal."""


@overload
def extract(
    model: object,
    item_type: type[T],
    documents: object,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    return_exceptions: Literal[False] = False,
    **options: Unpack[ExtractOptions],
) -> abc.Generator[Result[T]]: ...


@overload
def extract(
    model: object,
    item_type: type[T],
    documents: object,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    return_exceptions: bool,
    **options: Unpack[ExtractOptions],
) -> abc.Generator[Result[T] | Exception]: ...


@overload
def extract(
    model: object,
    item_type: object,
    documents: object,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    return_exceptions: bool = False,
    **options: Unpack[ExtractOptions],
) -> abc.Generator[Any]: ...


def extract(
    model: object,
    item_type: object,
    documents: object,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    return_exceptions: bool = False,
    **options: Unpack[ExtractOptions],
) -> abc.Generator[Any]:
    """Finds every item of one type in texts of any length. Work starts when you iterate.

    Args:
        model: A `Model`, or either framework's class around one.
        item_type: The Python type or JSON Schema of one item.
        documents: Texts, either framework's documents, or `pathlib.Path`s of files. They
            are read as they are needed, so a generator of any length will do.
        checkpoint: A file in which finished pieces are kept. A later run gives their items again
            without the model, and goes on with the rest.
        return_exceptions: Give the error of a piece that fails in the place of its items, with
            its document's position as `index`. Otherwise the first such error is raised after
            all the other results, and its notes name the other failures.
        **options: `instructions`, `piece_tokens`, `overlap_tokens`, `progress`, and the options
            of a call. `temperature` is 0 unless you give it. Each of `examples` pairs a text
            with its item, or with the list of its items, which may be empty. With
            `per="document"`, each document gives one record, whose `fields` say where its values
            stand, and a document that fails raises in its turn.

    Returns:
        A `Result` for each item, in the order of the documents. Its `source` is the position of
        the document, and the offsets of its quotes are into that document's whole text.
    """
    outcomes = outcomes_of(model, item_type, documents, checkpoint, options)
    if return_exceptions:
        return _with_errors(outcomes)
    return _raising(outcomes) if options.get("per") == "document" else _raising_last(outcomes)


def _raising(outcomes: abc.Generator[Result[Any] | Failure]) -> abc.Generator[Result[Any]]:
    """To go on after a failure would pair each later record with the wrong document."""
    with contextlib.closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise _error_of(outcome)
            yield outcome


def _with_errors(outcomes: abc.Generator[Result[Any] | Failure]) -> abc.Generator[Any]:
    with contextlib.closing(outcomes):
        for outcome in outcomes:
            yield outcome if isinstance(outcome, Result) else _error_of(outcome)


def _raising_last(outcomes: abc.Generator[Result[Any] | Failure]) -> abc.Generator[Result[Any]]:
    failures: list[Failure] = []
    count = 0
    try:
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, Result):
                    yield outcome
                    continue
                count += 1
                if count <= _FAILURES_NAMED:
                    failures.append(outcome)
    except BaseException:
        # The caller stopped early, or another error ends the run.
        for failure in failures:
            warn(_described(failure), ExtractionWarning)
        raise
    if failures:
        error = _error_of(failures[0])
        for failure in failures[1:]:
            error.add_note(_described(failure))
        error.add_note(
            f"Failed pieces and documents: {count}. All other items have been given. "
            "With return_exceptions=True, each error comes in the place of its items."
        )
        raise error


def _error_of(failure: Failure) -> Exception:
    vars(failure.error)["index"] = failure.piece.source
    failure.error.add_note(f"It was raised for {place_of(failure)}.")
    return failure.error


def _described(failure: Failure) -> str:
    cause = f"{type(failure.error).__name__}: {failure.error}"
    return f"Nothing was extracted from {place_of(failure)}. {cause}"


def outcomes_of(
    given: Any,
    item_type: object,
    documents: object,
    checkpoint: str | os.PathLike[str] | None,
    options: abc.Mapping[str, Any],
) -> abc.Generator[Result[Any] | Failure]:
    """What would fail every piece fails here, before the first is read."""
    model, defaults = _model_of(given)
    runtime, fields, sources = runtime_of(model), dict(options), as_documents(documents)
    instructions, per = fields.pop("instructions", ""), fields.pop("per", "item")
    if per not in ("item", "document"):
        raise InvalidRequestError(f"per must be 'item' or 'document', not {per!r:.80}.")
    questions = Questions(item_type, instructions)
    progress = fields.pop("progress", None)
    size, overlap = _count(fields, "piece_tokens", 8), _count(fields, "overlap_tokens", 0)
    chosen = {name: value for name, value in fields.items() if value is not None}
    if "examples" in chosen and per == "item":
        chosen["examples"] = questions.as_examples(chosen["examples"])
    checked = check_options(parse_request((), {"temperature": 0, **defaults, **chosen}))
    run: Run | DocumentRun
    if per == "document":
        whole = DocumentReader(runtime, item_type, instructions, checked, (size, overlap))
        saved = None if checkpoint is None else Checkpoint(checkpoint, whole.identity(), None)
        run = DocumentRun(runtime, whole, saved)
    else:
        reader = PieceReader(runtime, questions, checked)
        size = reader.piece_tokens(size)
        splitter = Splitter(reader.count_tokens, size, checked_overlap(size, overlap))
        saved = (
            None
            if checkpoint is None
            else Checkpoint(checkpoint, reader.identity(), reader.format_1_identity())
        )
        run = Run(runtime, reader, splitter, saved)

    def outcomes() -> abc.Generator[Result[Any] | Failure]:
        total = len(sources) if isinstance(sources, abc.Sized) else None
        hidden = None if progress is None else not progress
        with tqdm(total=total, disable=hidden, bar_format=_BAR if total else _COUNTER) as bar:

            def show(reached: float) -> None:
                bar.update(reached - bar.n)

            yield from run.outcomes(sources, show)

    return outcomes()


def place_of(failure: Failure, name: str | None = None) -> str:
    piece = failure.piece
    document = name or f"documents[{piece.source}]"
    return f"characters {piece.start} to {piece.end} of {document}" if piece.text else document


def _model_of(given: Any) -> tuple[Model, dict[str, Any]]:
    if isinstance(given, Model):
        return given, {}
    if not hasattr(given, "as_model"):
        raise InvalidRequestError(
            "extract takes a Model, a ChatLlamaCpp, a LlamaCpp or a LlamaCPP, "
            f"not {type(given).__name__}."
        )
    model, fields = given.as_model()
    return model, {name: it for name, it in fields.items() if name not in _NOT_INHERITED}


def _count(fields: dict[str, Any], name: str, least: int) -> int | None:
    count = fields.pop(name, None)
    if count is not None and (type(count) is not int or count < least):
        raise InvalidRequestError(f"{name} must be a whole number from {least}, not {count!r:.80}.")
    return count
