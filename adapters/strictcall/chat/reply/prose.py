"""Reads a reply that may be calls, a typed answer, or prose that stands for that answer."""

from strictcall.chat.reply.layout import Layout
from strictcall.chat.reply.misplaced_calls import MisplacedCallParser
from strictcall.messages import CallStart, Delta, ReasoningDelta, TextDelta


class ProseParser:
    """Gives no event for prose: the caller was promised typed text only."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._parser = MisplacedCallParser(layout)
        # The text so far, while it may still be either the typed answer or prose.
        self._undecided: list[str] | None = [] if layout.bracket else None
        self._is_typed = False
        self._called = False
        self._prose: list[str] = []

    @property
    def in_call(self) -> bool:
        return self._parser.in_call

    @property
    def prose(self) -> str | None:
        """What the model said, unless the reply has a call or a typed answer."""
        if self._is_typed or self._called or self.in_call:
            return None
        return "".join(self._prose).strip()

    def feed(self, text: str) -> list[Delta]:
        if self._undecided is not None:
            self._undecided.append(text)
        return self._sifted(self._parser.feed(text))

    def finish(self, *, whole: bool = True) -> list[Delta]:
        events = self._sifted(self._parser.finish(whole=whole))
        # The parser may have been changed just now, and the new one holds text back too.
        return events + self._sifted(self._parser.finish(whole=whole))

    def _sifted(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if isinstance(event, CallStart):
                self._called, self._undecided = True, None
            if not isinstance(event, TextDelta) or self._is_typed:
                events.append(event)
            elif self._undecided is None:
                self._prose.append(event.text)
            elif event.text.lstrip().startswith(self._layout.bracket):
                self._is_typed, self._undecided = True, None
                events.append(TextDelta(event.text.lstrip()))
            elif event.text.strip():
                return events + self._read_again("".join(self._undecided))
        return events

    def _read_again(self, text: str) -> list[Delta]:
        """As free text, which calls may follow."""
        self._parser, self._undecided = MisplacedCallParser(self._layout.as_text), None
        events = self._parser.feed(text)
        return self._sifted([it for it in events if not isinstance(it, ReasoningDelta)])
