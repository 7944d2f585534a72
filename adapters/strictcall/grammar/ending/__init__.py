"""Finds the shortest text that completes a rule, given the text so far."""

from strictcall.grammar.ending.parser import Position

__all__ = ["Position"]
