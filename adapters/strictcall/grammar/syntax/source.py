"""What the readers of grammars share: tokens with their lines, and the names of rules."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.syntax.bounds import costly_rule


def error_at(line: int, problem: str) -> GrammarError:
    return GrammarError(f"The grammar has an error at line {line}: {problem}")


def rule_error(name: str, line: int, problem: str) -> GrammarError:
    return error_at(line, f"the rule {name!r:.60} {problem}")


class SourceToken(NamedTuple):
    kind: str
    text: str
    line: int

    def unexpected(self, wanted: str) -> GrammarError:
        found = "the end" if self.kind == "end" else f"{self.text!r:.60}"
        return error_at(self.line, f"expected {wanted}, found {found}.")


def scan(lexer: re.Pattern[str], source: str) -> Iterator[SourceToken]:
    """The name of the group that matched is the kind. `skip` is left out, and `end` comes last."""
    position, line, last_line = 0, 1, 1
    while position < len(source):
        checkpoint()
        found = lexer.match(source, position)
        if not found:
            rest = source[position:].partition("\n")[0]
            raise error_at(line, f"{rest!r:.60} is not understood, or is not closed.")
        if found.lastgroup != "skip":
            last_line = line
            yield SourceToken(str(found.lastgroup), found[0], line)
        position, line = found.end(), line + found[0].count("\n")
    yield SourceToken("end", "", last_line)


class Tokens:
    """A cursor that stays on the last token."""

    def __init__(self, tokens: list[SourceToken]) -> None:
        self._tokens = tokens
        self._position = 0

    def peek(self, ahead: int = 0) -> SourceToken:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def take(self) -> SourceToken:
        checkpoint()
        self._position += 1
        return self.peek(-1)

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self._position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.peek().unexpected(repr(text))

    def name(self) -> SourceToken:
        if self.peek().kind != "name":
            raise self.peek().unexpected("the name of a rule")
        return self.take()


class Rules:
    """A Lark grammar being written. Rules are renamed, as case has a meaning in Lark's names."""

    def __init__(self) -> None:
        self.bodies: dict[str, str] = {}
        self._mentions: dict[str, tuple[str, int]] = {}
        self._head = SourceToken("name", "start", 1)
        self._heads: dict[str, SourceToken] = {}

    def name(self, token: SourceToken) -> str:
        return self._mentions.setdefault(token.text, (f"r{len(self._mentions)}", token.line))[0]

    def begin(self, head: SourceToken) -> str:
        """Starts the definition of a rule. The groups added next belong to it."""
        self._head = self._heads[self.name(head)] = head
        return self.name(head)

    def add(self, body: str) -> str:
        name = f"g{len(self.bodies)}"
        self.bodies[name], self._heads[name] = body, self._head
        return name

    def write(self, start: str) -> str:
        for original, (name, line) in self._mentions.items():
            if name not in self.bodies:
                raise error_at(line, f"the rule {original!r} is not defined.")
        bodies = {"start": start, **self.bodies}
        source = "\n".join(f"{name}: {body}" for name, body in bodies.items())
        if costly := costly_rule(source):
            head = self._heads.get(costly.name, self._head)
            raise rule_error(head.text, head.line, costly.problem)
        return source
