"""Reads output tokens as events, one token at a time."""

import codecs

from strictcall.chat.format import Script
from strictcall.grammar.vocabulary import Vocabulary
from strictcall.messages import ArgumentsDelta, CallEnd, CallStart, Delta, Request, TextDelta
from strictcall.turn.stops import StopFinder


class Reader:
    def __init__(self, script: Script, request: Request, vocabulary: Vocabulary) -> None:
        # Set once a stop string or a repeated call has ended the reply.
        self.stopped = False
        self._script = script
        self._vocabulary = vocabulary
        self._parser = script.new_parser()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # Stop strings apply to free text alone: elsewhere they would cut a value short.
        self._stops = StopFinder(() if request.output else request.options.stop)
        self._calls: list[tuple[str, str]] = []
        # The start of a call that, so far, repeats an earlier one.
        self._echo: list[Delta] = []
        self._echoed = ("", "")

    @property
    def in_call(self) -> bool:
        return self._parser.in_call and not self.stopped

    def feed(self, token: int) -> list[Delta]:
        if token in self._vocabulary.control and token not in self._script.markers:
            return []
        return self._filter(self._parser.feed(self._decoder.decode(self._vocabulary.pieces[token])))

    def finish(self) -> list[Delta]:
        """Gives up held text. A character that the token limit cut in two is left out."""
        events = [] if self.stopped else self._filter(self._parser.finish())
        return events + _text(self._stops.flush())

    def _filter(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if isinstance(event, TextDelta):
                events += _text(self._stops.feed(event.text))
                self.stopped = self._stops.found
            else:
                events += _text(self._stops.flush())
                events += self._unless_repeat(event) if self._script.ends_on_repeat else [event]
            if self.stopped:
                break
        return events

    def _unless_repeat(self, event: Delta) -> list[Delta]:
        if isinstance(event, CallStart):
            self._echoed = (event.name, "")
        elif not self._echo:
            if isinstance(event, CallEnd):
                self._calls.append((event.call.name, event.call.arguments))
            return [event]
        elif isinstance(event, ArgumentsDelta):
            self._echoed = (self._echoed[0], self._echoed[1] + event.text)
        else:
            self.stopped = True
            return []
        self._echo.append(event)
        name, arguments = self._echoed
        if any(name == made and text.startswith(arguments) for made, text in self._calls):
            return []
        released, self._echo = self._echo, []
        return released


def _text(text: str) -> list[Delta]:
    return [TextDelta(text)] if text else []
