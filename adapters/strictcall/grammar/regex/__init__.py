"""Regular expressions: read into rules, written from rules, and combined as automata."""
