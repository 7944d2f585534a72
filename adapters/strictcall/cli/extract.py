"""Find every item of a schema in files, or one record in each, and write JSONL or CSV."""

import argparse
import contextlib
import functools
import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from strictcall import exact_json
from strictcall.cli.loading import add_load_options, load_options
from strictcall.cli.records import Entry, Table, counted, places_of, values_of
from strictcall.cli.review import Review, check_destination
from strictcall.documents.document import Document
from strictcall.documents.files import read_text
from strictcall.documents.reading import read_document, read_path
from strictcall.errors import GenerationError, InvalidRequestError, SchemaError
from strictcall.example_files import read_pairs
from strictcall.extraction.api import outcomes_of, place_of
from strictcall.extraction.pieces import Unread
from strictcall.extraction.run import Failure
from strictcall.model import Model
from strictcall.outputs.types import JsonSchema, as_output, parse_schema
from strictcall.pointer import leaves
from strictcall.result import Result
from strictcall.schema import Citation, Quote, Schema, schema_of

_OPTIONS = (
    "per",
    "instructions",
    "piece_tokens",
    "overlap_tokens",
    "on_conflict",
    "locale",
    "timezone",
    "progress",
)
_UNSURE_BELOW = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a GGUF file, or a model's name")
    add("files", nargs="+", type=Path, metavar="FILE", help="documents, or folders of them")
    add("--schema", required=True, metavar="FILE", help="the JSON Schema of one item")
    add("--per", choices=["item", "document"], default="item", help="what one result is of")
    add("--format", choices=["jsonl", "csv"], default="jsonl", help="csv needs --per document")
    add("--review", type=Path, metavar="FILE", help="an HTML page to check the records by")
    add("--unsure-below", type=float, metavar="CONFIDENCE", help=f"default: {_UNSURE_BELOW}")
    add("--examples", metavar="FILE", help="pairs of a text and its answer, as CSV or JSON Lines")
    add("--checkpoint", metavar="FILE", help="where to keep finished pieces, to resume from")
    add("--instructions", default="", metavar="TEXT", help="more about which items you want")
    add("--skip-scans", action="store_true", help="leave out pages that have no text")
    add("--piece-tokens", type=int, metavar="N", help="the size of a piece")
    add("--overlap-tokens", type=int, metavar="N", help="the most that two pieces share")
    add(
        "--on-conflict",
        choices=["warn", "raise", "allow"],
        help="default: a piece fails if the schema refuses a value that it gives",
    )
    add("--locale", metavar="NAME", help="how the files write dates and numbers, such as de-DE")
    add("--timezone", metavar="NAME", help="the zone of times that name none")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    _check_options(arguments)
    schema, files = read_schema(arguments.schema), _files(arguments)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    if arguments.examples is not None:
        options["examples"] = _examples(arguments, schema)
    documents = _Documents(files, arguments)
    records = _Records(schema_of(schema.schema), arguments) if arguments.per == "document" else None
    with Model(arguments.model, **load_options(arguments)) as model:
        outcomes = outcomes_of(model, schema, documents.unread, arguments.checkpoint, options)
        with contextlib.closing(outcomes):
            if records:
                records.write(outcomes, files, documents.read)
            else:
                _write_items(outcomes, files)


def _check_options(arguments: argparse.Namespace) -> None:
    for option, is_given in {
        "--format csv": arguments.format == "csv",
        "--review": arguments.review is not None,
        "--unsure-below": arguments.unsure_below is not None,
    }.items():
        if is_given and arguments.per != "document":
            raise InvalidRequestError(f"{option} needs --per document.")
    if arguments.unsure_below is not None and not 0 <= arguments.unsure_below <= 1:
        raise InvalidRequestError("--unsure-below takes a confidence from 0 to 1, such as 0.8.")
    if arguments.review is not None:
        check_destination(arguments.review)
        if (
            arguments.checkpoint
            and arguments.review.resolve() == Path(arguments.checkpoint).resolve()
        ):
            raise InvalidRequestError("--review and --checkpoint need a file each.")


def _examples(arguments: argparse.Namespace, schema: JsonSchema) -> list[tuple[Any, Any]]:
    """With `--per item`, an answer may be a list of items, which `extract` checks itself."""
    path, locale = arguments.examples, arguments.locale
    if arguments.per == "item":
        with contextlib.suppress(InvalidRequestError):
            pairs = read_pairs(path, locale=locale)
            if any(isinstance(answer, list) for _, answer in pairs):
                return pairs
    return read_pairs(path, schema, locale=locale)


class _Documents:
    """Each file is read once, when its turn comes."""

    def __init__(self, files: list[Path], arguments: argparse.Namespace) -> None:
        self._skip_scans = arguments.skip_scans
        self._keeps = arguments.review is not None
        self.unread = [Unread(functools.partial(self._read, *it)) for it in enumerate(files)]
        # By position, those that the review page has yet to show.
        self.read: dict[int, Document] = {}

    def _read(self, source: int, file: Path) -> Document:
        document = read_document(file, scans="skip") if self._skip_scans else read_path(file)
        if self._keeps:
            self.read[source] = document
        return document


class _Records:
    """Writes one record for each file, and the review page."""

    def __init__(self, schema: Schema, arguments: argparse.Namespace) -> None:
        self._schema = schema
        self._table = Table(schema) if arguments.format == "csv" else None
        self._review = arguments.review
        self._least = _UNSURE_BELOW if arguments.unsure_below is None else arguments.unsure_below

    def write(
        self,
        outcomes: Iterable[Result[Any] | Failure],
        files: list[Path],
        documents: dict[int, Document],
    ) -> None:
        statuses = Counter[str]()
        with contextlib.ExitStack() as stack:
            review = self._review and stack.enter_context(contextlib.closing(Review(self._review)))
            if self._table:
                _write(self._table.header())
            for source, outcome in enumerate(outcomes):
                entry = self._entry(files[source], source, outcome)
                statuses[entry.status] += 1
                if entry.error is not None:
                    named = "" if entry.error.startswith(str(entry.file)) else f"{entry.file}: "
                    tqdm.write(f"strictcall: {named}{entry.error}", sys.stderr)
                _write(self._table.row(entry) if self._table else _json_line(entry, files))
                if review:
                    review.add(entry, documents.pop(source, None))
            if review:
                review.write(statuses)
        if statuses["failed"]:
            raise GenerationError(f"{counted(statuses)}.")
        print(f"strictcall: {counted(statuses)}.", file=sys.stderr)

    def _entry(self, file: Path, source: int, outcome: Result[Any] | Failure) -> Entry:
        if isinstance(outcome, Failure):
            return Entry(file, source, error=str(outcome.error))
        if self._table and not self._table.holds(outcome):
            error = "The record has more than the table's columns. Use JSONL."
            return Entry(file, source, error=error)
        values = values_of(outcome, self._schema, self._least)
        return Entry(file, source, outcome, None, values, outcome.conflicts)


def _json_line(entry: Entry, files: list[Path]) -> str:
    line = {"file": str(entry.file), "source": entry.source, "error": entry.error}
    if entry.result:
        line = _line(entry.result, files) | {"fields": places_of(entry.result)}
        line |= {"unsure": entry.unsure} if entry.unsure else {}
    return exact_json.dumps(line) + "\n"


def _write_items(outcomes: Iterable[Result[Any] | Failure], files: list[Path]) -> None:
    failed = 0
    for outcome in outcomes:
        if isinstance(outcome, Result):
            tqdm.write(exact_json.dumps(_line(outcome, files)), sys.stdout)
            sys.stdout.flush()
        else:
            failed += 1
            place = place_of(outcome, str(files[outcome.piece.source]))
            tqdm.write(f"strictcall: {place}: {outcome.error}", sys.stderr)
    if failed:
        raise GenerationError(f"{failed} of the pieces failed. The others' items were written.")


def _write(text: str) -> None:
    """As UTF-8 and with its own line ends, whatever the platform's are."""
    with tqdm.external_write_mode(sys.stdout):
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def _files(arguments: argparse.Namespace) -> list[Path]:
    """A folder stands for the files under it, but for hidden ones and this run's own."""
    # A kill leaves SQLite's journal beside the checkpoint.
    journal = arguments.checkpoint and f"{arguments.checkpoint}-journal"
    named = (arguments.schema, arguments.examples, arguments.review, arguments.checkpoint, journal)
    own = [Path(it).stat() for it in named if it and Path(it).exists()]
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            own.append(os.fstat(stream.fileno()))

    def refuse(error: OSError) -> None:
        raise InvalidRequestError(f"{error.filename} cannot be read: {error.strerror}.")

    files: list[Path] = []
    for given in arguments.files:
        if not given.is_dir():
            files.append(given)
            continue
        found = []
        for folder, folders, names in os.walk(given, onerror=refuse):
            folders[:] = [name for name in folders if not name.startswith(".")]
            # Office keeps a lock file beside each open document.
            for path in (Path(folder, it) for it in names if not it.startswith((".", "~$"))):
                if not (path.exists() and any(os.path.samestat(path.stat(), it) for it in own)):
                    found.append(path)
        if not found:
            raise InvalidRequestError(f"The folder {given} has no documents.")
        files += sorted(found)
    return files


def read_schema(path: str) -> JsonSchema:
    try:
        schema = JsonSchema(parse_schema(read_text(path)))
        as_output(schema)
    except SchemaError as error:
        raise SchemaError(f"{path}: {error}") from None
    return schema


def _line(result: Result[Any], files: list[Path]) -> dict[str, Any]:
    assert result.source is not None
    quotes = [Citation(path, it) for path, it in leaves(result.value) if isinstance(it, Quote)]
    line = {"file": str(files[result.source]), "source": result.source, "value": result.value}
    more = {
        "quotes": [quote.as_dict() for quote in quotes],
        "conflicts": [conflict.as_dict() for conflict in result.conflicts],
    }
    return line | {name: some for name, some in more.items() if some}
