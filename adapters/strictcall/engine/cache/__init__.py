"""Evaluated prefixes: those that the context holds, and those in `cache_dir`."""
