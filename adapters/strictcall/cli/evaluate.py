"""Measure how often models are right on labelled cases, with and without examples."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from strictcall.cli.extract import read_schema
from strictcall.cli.loading import add_load_options, load_options
from strictcall.errors import InvalidRequestError, StrictCallError
from strictcall.evaluation import tables
from strictcall.evaluation.api import evaluate
from strictcall.evaluation.comparison import plain_spacing
from strictcall.evaluation.report import Report, save_json
from strictcall.example_files import read_pairs
from strictcall.generator import Generator
from strictcall.model import Model

_Pairs = list[tuple[Any, Any]]


class _Run(NamedTuple):
    model: str
    examples: int
    report: Report


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a GGUF file, or a model's name")
    add("--schema", required=True, metavar="FILE", help="the JSON Schema of an answer")
    add("--cases", required=True, metavar="FILE", help="inputs and answers, as CSV or JSON Lines")
    add("--examples", metavar="FILE", help="pairs to show the model; it may be the cases' file")
    add(
        "--min-accuracy",
        type=_share,
        metavar="SHARE",
        help="such as 0.9: fail if a model, with the examples if there are any, is below it",
    )
    add("--ignore-case", action="store_true", help="take Porto and porto for the same")
    add("--details", action="store_true", help="also print each run's fields and mistakes")
    add("--save", type=Path, metavar="FILE", help="where to write all reports, as JSON")
    add("--locale", metavar="NAME", help="how the files write dates and numbers, such as de-DE")
    add("--timezone", metavar="NAME", help="the zone of times that name none")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    schema = read_schema(arguments.schema)
    cases = read_pairs(arguments.cases, schema, locale=arguments.locale)
    examples = []
    if arguments.examples is not None:
        examples = read_pairs(arguments.examples, schema, locale=arguments.locale)
    _check_destination(arguments)
    runs: list[_Run] = []
    try:
        for name in arguments.models:
            for done in _runs(name, schema, cases, examples, arguments):
                runs.append(done)
    finally:
        # A model that fails to load does not cost the others' results.
        if runs:
            _show(runs, arguments)
    if (least := arguments.min_accuracy) is not None:
        judged = (it for it in runs if it.examples == len(examples))
        if below := [it for it in judged if it.report.accuracy < least]:
            names = ", ".join(f"{it.model} has {it.report.accuracy:.4g}" for it in below)
            raise StrictCallError(f"The accuracy is below {least:g}: {names}.")


def _check_destination(arguments: argparse.Namespace) -> None:
    if (path := arguments.save) is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidRequestError(f"--save needs a file in a folder that exists, not {path}.")
    read = filter(None, (arguments.schema, arguments.cases, arguments.examples, *arguments.models))
    if path.resolve() in (Path(it).resolve() for it in read):
        raise InvalidRequestError(f"--save would overwrite {path}, which this command reads.")


def _runs(
    name: str, schema: Any, cases: _Pairs, examples: _Pairs, arguments: argparse.Namespace
) -> Iterator[_Run]:
    # With a seed, a check that passes today passes tomorrow.
    given = {"locale": arguments.locale, "timezone": arguments.timezone, "seed": 0}
    options: Any = {key: it for key, it in given.items() if it is not None}
    normalize = _caseless if arguments.ignore_case else plain_spacing
    with Model(name, **load_options(arguments)) as model:
        generators = {0: Generator(model, schema)}
        if examples:
            generators[len(examples)] = Generator(model, schema, examples=examples)
        for count, generate in generators.items():
            report = evaluate(
                generate, cases, normalize=normalize, progress=arguments.progress, **options
            )
            yield _Run(name, count, report)


def _show(runs: list[_Run], arguments: argparse.Namespace) -> None:
    header = ["Model", "Examples", "Accuracy", "95% interval", "Fields", "Errors", "Conflicts"]
    print(tables.as_text([[*header, "Seconds", "Tokens"], *map(_row, runs)]))
    for model, examples, report in runs:
        title = f"\n{model}, with {examples} examples"
        if arguments.details:
            print(f"{title}: {report}\n\n{report.threshold()}")
        elif report.errors:
            print(f"{title}, first failed with {tables.printable(report.errors[0].message or '')}")
    if arguments.save:
        saved = [it._asdict() | {"report": it.report.as_dict()} for it in runs]
        save_json({"version": 1, "runs": saved}, arguments.save)


def _row(done: _Run) -> list[str]:
    report = done.report
    fields = [it.accuracy for it in report.fields.values()]
    return [
        done.model,
        str(done.examples),
        tables.share(report.accuracy),
        tables.span(report.interval),
        tables.share(sum(fields) / len(fields) if fields else None),
        str(len(report.errors)),
        str(len(report.conflicts)),
        f"{report.seconds:.1f}",
        f"{report.usage.total_tokens:,}" if report.usage else "",
    ]


def _caseless(text: str) -> str:
    return plain_spacing(text.casefold())


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.9")
