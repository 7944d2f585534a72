"""Evaluates tokens before they are known, so that a reply takes fewer passes."""
