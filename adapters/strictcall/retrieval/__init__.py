"""Finds the tools that fit a conversation, and the examples that are nearest to an input."""
