"""Validates values, whole or as they are written."""
