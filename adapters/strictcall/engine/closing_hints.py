"""The place in a rule from which the closer starts."""

from strictcall.grammar.ending import Position

closing_hints = Position.start
