"""Reads output tokens as events, one token at a time."""

import codecs

from strictcall.chat.format import RenderedRequest
from strictcall.chat.reply.prose import ProseParser
from strictcall.messages import Delta, Request, TextDelta
from strictcall.turn.stops import StopFinder
from strictcall.vocabulary import Vocabulary


class Reader:
    def __init__(
        self, rendered: RenderedRequest, request: Request, vocabulary: Vocabulary, skipped: int
    ) -> None:
        """The first `skipped` bytes of the output repeat the prompt."""
        self.in_echo = False
        self._skipped = skipped
        # Set once a stop string has ended the reply.
        self.stopped = False
        self._rendered = rendered
        self._vocabulary = vocabulary
        self._parser = rendered.new_parser()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # Stop strings apply to free text alone: elsewhere they would cut a value short.
        self._stops = StopFinder(() if request.output else request.options.stop, vocabulary)
        self._stop_tokens = {} if request.must_call else self._stops.signs

    @property
    def in_call(self) -> bool:
        return self._parser.in_call and not self.stopped

    @property
    def stop(self) -> str | None:
        return self._stops.found

    @property
    def prose(self) -> str | None:
        """The model's own words, if they stand in place of the typed answer that was asked for."""
        return self._parser.prose if isinstance(self._parser, ProseParser) else None

    def feed(self, token: int) -> list[Delta]:
        is_marker = token in self._rendered.markers
        is_silent = token in self._vocabulary.control and not is_marker
        if token in self._stop_tokens and (is_silent or is_marker) and not self.in_call:
            events = self._filter([TextDelta(self._stop_tokens[token])])
            return events if is_silent or self.stopped else events + self._parse(token)
        return [] if is_silent else self._parse(token)

    def _parse(self, token: int) -> list[Delta]:
        piece = self._vocabulary.pieces[token]
        self.in_echo = 0 < len(piece) <= self._skipped
        piece, self._skipped = piece[self._skipped :], max(0, self._skipped - len(piece))
        return self._filter(self._parser.feed(self._decoder.decode(piece)))

    def finish(self, *, whole: bool = True) -> list[Delta]:
        """Gives up held text. A character that the token limit cut in two is left out."""
        events = [] if self.stopped else self._filter(self._parser.finish(whole=whole))
        return events + _text(self._stops.flush())

    def _filter(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if isinstance(event, TextDelta):
                events += _text(self._stops.feed(event.text))
                self.stopped = self._stops.found is not None
            else:
                events += _text(self._stops.flush())
                events.append(event)
            if self.stopped:
                break
        return events


def _text(text: str) -> list[Delta]:
    return [TextDelta(text)] if text else []
