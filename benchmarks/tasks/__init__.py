"""Whole tasks for agents: tools with state, a scripted user, and an end state that is checked."""
