"""Runs labelled cases, and reports how often the results are right."""
