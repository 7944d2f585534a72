"""Answers typed questions about a state by scoring each label. Nothing is sampled."""

from strictcall.decisions.decider import Decider, Decision, DecisionOptions, check_decides

__all__ = ["Decider", "Decision", "DecisionOptions", "check_decides"]
