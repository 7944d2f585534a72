"""Reads a schema from a dict of any draft, a Python type or a function."""
