"""Find every item of a schema in files, or one record in each, and write JSONL or CSV."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from strictcall import exact_json
from strictcall.cli.loading import add_load_options, load_options
from strictcall.cli.records import Table, places_of
from strictcall.documents.files import read_text
from strictcall.errors import GenerationError, InvalidRequestError, SchemaError
from strictcall.extraction.api import outcomes_of, place_of
from strictcall.extraction.pieces import WithoutScans
from strictcall.extraction.run import Failure
from strictcall.model import Model
from strictcall.outputs.types import JsonSchema, as_output, parse_schema
from strictcall.pointer import leaves
from strictcall.result import Result
from strictcall.schema import Citation, Quote, schema_of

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


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a GGUF file, or a model's name")
    add("files", nargs="+", type=Path, metavar="FILE", help="documents, or folders of them")
    add("--schema", required=True, metavar="FILE", help="the JSON Schema of one item")
    add("--per", choices=["item", "document"], default="item", help="what one result is of")
    add("--format", choices=["jsonl", "csv"], default="jsonl", help="csv needs --per document")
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
    schema, files = read_schema(arguments.schema), _files(arguments)
    if arguments.format == "csv" and arguments.per != "document":
        raise InvalidRequestError("--format csv needs --per document.")
    table = Table(schema_of(schema.schema)) if arguments.format == "csv" else None
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    documents = list(map(WithoutScans, files)) if arguments.skip_scans else files
    with Model(arguments.model, **load_options(arguments)) as model:
        outcomes = outcomes_of(model, schema, documents, arguments.checkpoint, options)
        with contextlib.closing(outcomes):
            if arguments.per == "document":
                _write_records(outcomes, files, table)
            else:
                _write_items(outcomes, files)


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


def _write_records(
    outcomes: Iterable[Result[Any] | Failure], files: list[Path], table: Table | None
) -> None:
    failed = 0
    if table:
        _write(table.header())
    for source, outcome in enumerate(outcomes):
        file = files[source]
        if isinstance(outcome, Failure):
            error = str(outcome.error)
        elif table and not table.holds(outcome):
            error = "The record has more than the table's columns. Use JSONL."
        else:
            line = _line(outcome, files) | {"fields": places_of(outcome)}
            _write(table.row(file, outcome) if table else exact_json.dumps(line) + "\n")
            continue
        failed += 1
        tqdm.write(f"strictcall: {file}: {error}", sys.stderr)
        line = {"file": str(file), "source": source, "error": error}
        _write(table.failed_row(file, error) if table else exact_json.dumps(line) + "\n")
    count = f"{len(files) - failed} done, {failed} failed."
    if failed:
        raise GenerationError(count)
    print(f"strictcall: {count}", file=sys.stderr)


def _write(text: str) -> None:
    """As UTF-8 and with its own line ends, whatever the platform's are."""
    with tqdm.external_write_mode(sys.stdout):
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def _files(arguments: argparse.Namespace) -> list[Path]:
    """A folder stands for the files under it, but for hidden ones and this run's own."""
    own = [
        Path(it).stat()
        for it in (arguments.schema, arguments.checkpoint)
        if it and Path(it).exists()
    ]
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
