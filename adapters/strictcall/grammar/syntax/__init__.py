"""Reads the regexes and grammars that users write, and restates them for the grammar engines."""
