"""Decides which device holds what, and how large a context it gets."""
