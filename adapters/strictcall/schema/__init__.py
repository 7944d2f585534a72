"""JSON Schemas: where they come from, the rules that they become, and validation.

A schema goes through `document` (one draft, references resolved), `expand` and `solver` (unions of
value sets), `resolve` and `prune` (a graph of shapes), and `writer` (rules).
"""

from strictcall.schema import shapes
from strictcall.schema.check.cursor import Cursor
from strictcall.schema.quotes.passages import Sources
from strictcall.schema.quotes.quote import Citation, Quote, known_quotes, with_quotes
from strictcall.schema.schema import InvalidValueError, Schema
from strictcall.schema.solve.value_sets import Check
from strictcall.schema.sources import schema_of
from strictcall.schema.write.writer import Writer

__all__ = [
    "Check",
    "Citation",
    "Cursor",
    "InvalidValueError",
    "Quote",
    "Schema",
    "Sources",
    "Writer",
    "known_quotes",
    "schema_of",
    "shapes",
    "with_quotes",
]
