"""Show a model's tool-call dialect, and how a schema would be enforced."""

import argparse
import json

from strictcall.chat.dialect import Dialect
from strictcall.chat.render.tool_listing import EXAMPLE_CALL
from strictcall.chat.reply.argument_rule import checked_after
from strictcall.documents.files import read_text
from strictcall.errors import SchemaError
from strictcall.model import Model
from strictcall.models import names
from strictcall.schema import Schema, schema_of
from strictcall.schema.solve.value_sets import Check


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=names.HELP)
    parser.add_argument("--schema", metavar="FILE", help="a JSON Schema to report on")
    parser.add_argument(
        "--chat-template", metavar="FILE", help="a template to use in place of the GGUF's"
    )


def run(arguments: argparse.Namespace) -> None:
    schema = _read_schema(arguments.schema) if arguments.schema else None
    with Model(arguments.model, chat_template=arguments.chat_template, vocab_only=True) as model:
        print(f"Model:      {model.model_path}")
        _show_dialect(model.dialect)
    if schema:
        _show_checks(checked_after(model.dialect, schema))


def _read_schema(path: str) -> Schema:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise SchemaError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise SchemaError(f"{path} must hold a JSON object.")
    return schema_of(value)


def _show_dialect(dialect: Dialect) -> None:
    reasoning = " ... ".join(dialect.reasoning) if dialect.reasoning else "none"
    calls = "one" if dialect.separator is None else "several"
    print(f"Dialect:    {dialect.name}" + (" (the model's own)" if dialect.native else ""))
    print(f"Found:      {dialect.origin}")
    print(f"Reasoning:  {reasoning}")
    print(f"Calls:      {calls} per reply")
    print(f"\nExample call:\n{dialect.write_calls([EXAMPLE_CALL]).strip()}")


def _show_checks(checks: tuple[Check, ...]) -> None:
    if not checks:
        print("\nSchema: the grammar enforces all of it.")
        return
    print("\nSchema: the grammar enforces all but these, which are checked after each value:")
    for check in checks:
        print(f"  {check.keyword} at {check.path}")
