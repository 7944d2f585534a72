"""Known text alternating with named holes, filled in one generation."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from strictcall._pickles import stored
from strictcall.errors import GrammarError, InvalidResultError
from strictcall.grammar.rules import Pattern, Rule, Through, concat, either
from strictcall.grammar.syntax.recognizer import Recognizer
from strictcall.grammar.syntax.regex import ANY
from strictcall.outputs.text import ChoiceOutput, check_source
from strictcall.outputs.types import Constraint, Output, as_output
from strictcall.pointer import step
from strictcall.schema import Check, Citation, Schema, Sources

MAX_SEGMENTS = 500
_MAX_STOPS = 16
_FIRST_WORD = re.compile(r"(?s) *(?:\w+|.)")


@dataclass(frozen=True)
class Hole:
    """A place for a value among `Segments`."""

    name: str
    """Its key in the result."""
    output_type: Any = str
    """Any output type but `Segments`. The default is free text."""
    stop: str | Sequence[str] = ()
    """Ends free text or a regex, and is left out of the value. Default: the next known word."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise GrammarError(f"A hole needs a name, not {self.name!r:.80}.")
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        if not isinstance(stops, Sequence) or not all(isinstance(s, str) and s for s in stops):
            raise GrammarError(f"Hole {self.name!r}: stop takes strings that are not empty.")
        if len(stops) > _MAX_STOPS:
            raise GrammarError(f"Hole {self.name!r} has more than {_MAX_STOPS} stops.")
        if isinstance(self.output_type, Segments):
            raise GrammarError(f"Hole {self.name!r} holds Segments, which do not nest.")
        object.__setattr__(self, "stop", tuple(stops))


@dataclass(frozen=True, init=False)
class Segments(Constraint):
    """Known text and `Hole`s. The result maps the name of each hole to its value."""

    parts: tuple[str | Hole, ...]
    """In the order in which they are written. The known text is forced, so it is not sampled."""

    def __init__(self, parts: Iterable[str | Hole]) -> None:
        """Raises `GrammarError` if two holes share a name, or nothing ends a hole of free text."""
        if isinstance(parts, str) or not isinstance(parts, Iterable):
            raise GrammarError("Segments takes a list of strings and holes.")
        object.__setattr__(self, "parts", tuple(parts))
        if not 0 < len(self.parts) <= MAX_SEGMENTS:
            raise GrammarError(f"Segments takes 1 to {MAX_SEGMENTS} parts, not {len(self.parts)}.")
        for part in self.parts:
            if not isinstance(part, str | Hole):
                raise GrammarError(f"A segment is a string or a Hole, not {part!r:.80}.")
        names = Counter(part.name for part in self.parts if isinstance(part, Hole))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise GrammarError(f"Two holes are named {repeated[0]!r}; names must differ.")
        texts = (part if isinstance(part, str) else "".join(part.stop) for part in self.parts)
        check_source("".join(texts), "text of the segments")
        self._output()

    def _output(self) -> Output:
        return SegmentsOutput(self.parts)


@stored
class HoleValues(dict[str, Any]):
    """The value of each hole, by name."""


class SegmentsOutput:
    typed = True
    json_schema = None

    def __init__(self, parts: Sequence[str | Hole], sources: Sources | None = None) -> None:
        self._parts = parts
        holes = [part for part in parts if isinstance(part, Hole)]
        texts = [""]
        for part in parts:
            if isinstance(part, Hole):
                texts.append("")
            else:
                texts[-1] += part
        self.opening = texts[0]
        self.slots = [
            CompiledHole(hole, after, hole is holes[-1], sources)
            for hole, after in zip(holes, texts[1:], strict=True)
        ]
        self.key = ("segments", self.opening, *(slot.key for slot in self.slots))
        self.has_quotes = any(slot.quoting for slot in self.slots)

    def quoting(self, sources: Sources) -> "SegmentsOutput":
        return SegmentsOutput(self._parts, sources)

    def citations(self, text: str) -> list[Citation]:
        """Each path starts with the name of its hole."""
        return [
            replace(citation, path=step(slot.hole.name) + citation.path)
            for slot, piece in (self._split(text) if self.has_quotes else ())
            if slot.quoting
            for citation in slot.quoting.citations(slot.text(piece))
        ]

    @property
    def checked_after(self) -> tuple[Check, ...]:
        """Each path starts with the name of its hole."""
        return tuple(
            Check(check.keyword, slot.hole.name + check.path)
            for slot in self.slots
            if isinstance(slot.output, Schema)
            for check in slot.output.checked_after
        )

    def rule(self) -> Rule:
        return concat(self.opening, *(slot.rule() for slot in self.slots))

    def load(self, text: str) -> HoleValues:
        return HoleValues({slot.hole.name: slot.load(piece) for slot, piece in self._split(text)})

    def _split(self, text: str) -> Iterable[tuple["CompiledHole", str]]:
        data, opening = text.encode(errors="surrogatepass"), self.opening.encode()
        # Each round finds where the next slot can end, and from which start.
        rounds = [{len(opening): 0} if data.startswith(opening) else {}]
        for slot in self.slots:
            recognizer = Recognizer(slot.rule())
            starts = sorted(rounds[-1])
            rounds.append({end: at for at in starts for end in recognizer.ends(data, at)})
        end = len(data)
        if end not in rounds[-1]:
            raise InvalidResultError(f"The result does not match the segments: {text!r:.200}")
        pieces = []
        for starts_by_end in reversed(rounds[1:]):
            pieces.append(data[starts_by_end[end] : end].decode())
            end = starts_by_end[end]
        return zip(self.slots, reversed(pieces), strict=True)


class CompiledHole:
    """A hole and the known text after it."""

    def __init__(self, hole: Hole, after: str, is_last: bool, sources: Sources | None) -> None:
        self.hole, self.after = hole, after
        output = as_output(hole.output_type)
        self.quoting = output if isinstance(output, Schema) and output.has_quotes else None
        if self.quoting and sources:
            output = self.quoting = self.quoting.quoting(sources)
        self.output = output
        self._words = _words(output)
        self._body = (self._words or output).rule() if output else Pattern(f"{ANY}*")
        self._is_final = is_last and not after
        self._stops = tuple(hole.stop)
        is_open = isinstance(self._body, Pattern) and not (output and output.typed)
        if self._stops and not is_open:
            raise GrammarError(
                f"Hole {hole.name!r} ends by itself: stop is for free text and regexes."
            )
        # A greedy lexer would take the known text for more of the hole, so a stop must end it.
        if is_open and not self._stops and (output is None or after):
            self._stops = tuple(_FIRST_WORD.findall(after)[:1])
            if not (self._stops or is_last):
                raise GrammarError(f"Hole {hole.name!r} needs a stop, or known text after it.")
        self.key = (output and output.key, self._stops, after)

    def rule(self) -> Rule:
        body = self._body
        if not (self._stops and isinstance(body, Pattern)):
            return concat(body, self.after)
        endings = [
            concat(Through(stop, body.regex), self.after.removeprefix(stop)) for stop in self._stops
        ]
        if self._is_final:  # The model's own end of text is as good as a stop.
            endings.append(Pattern(body.regex, self._stops))
        return either(*endings)

    def text(self, piece: str) -> str:
        """What the hole holds, without the known text after it."""
        tails = [stop + self.after.removeprefix(stop) for stop in self._stops] + [self.after]
        return piece.removesuffix(max(filter(piece.endswith, tails), key=len))

    def load(self, piece: str) -> Any:
        text = self.text(piece)
        try:
            if self.output is None:
                return text
            return self.output.load(json.dumps(text) if self._words else text)
        except InvalidResultError as error:
            raise InvalidResultError(f"Hole {self.hole.name!r}: {error}") from error


def _words(output: Output | None) -> ChoiceOutput | None:
    """A `Literal` or an enum of strings stands in running text, so it has no quotes."""
    schema = (output and output.json_schema) or {}
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    if not options or not all(isinstance(option, str) for option in options):
        return None
    return ChoiceOutput({option: option for option in options})
