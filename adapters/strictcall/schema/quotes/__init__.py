"""Strings that can only be passages of a request's sources."""
