"""JSON Schemas: where they come from, the rules that they become, and validation."""

from strictcall.grammar.schema.schema import Schema
from strictcall.grammar.schema.sources import function_schema, schema_of

__all__ = ["Schema", "function_schema", "schema_of"]
