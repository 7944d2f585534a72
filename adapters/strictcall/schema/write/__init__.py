"""Writes shapes as grammar rules."""
