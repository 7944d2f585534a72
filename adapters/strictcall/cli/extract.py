"""Find every item of a schema in files, and write them as JSON Lines."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from strictcall import exact_json
from strictcall.cli.loading import add_load_options, load_options
from strictcall.documents.files import read_text
from strictcall.errors import GenerationError, SchemaError
from strictcall.extraction.api import outcomes_of, place_of
from strictcall.extraction.pieces import WithoutScans
from strictcall.model import Model
from strictcall.outputs.types import JsonSchema, as_output, parse_schema
from strictcall.pointer import leaves
from strictcall.result import Result
from strictcall.schema import Citation, Quote

_OPTIONS = (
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
    add("files", nargs="+", type=Path, metavar="FILE", help="PDF, Office, HTML, e-mail or text")
    add("--schema", required=True, metavar="FILE", help="the JSON Schema of one item")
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
    schema, files = read_schema(arguments.schema), arguments.files
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    documents = list(map(WithoutScans, files)) if arguments.skip_scans else files
    failed = 0
    with Model(arguments.model, **load_options(arguments)) as model:
        outcomes = outcomes_of(model, schema, documents, arguments.checkpoint, options)
        with contextlib.closing(outcomes):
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
