"""Finds stop strings in streamed text."""

from collections.abc import Iterable


def held_suffix(text: str, markers: Iterable[str]) -> int:
    """The length of the longest ending of `text` that begins one of `markers`."""
    lengths = (
        length
        for marker in markers
        for length in range(1, min(len(marker) - 1, len(text)) + 1)
        if text.endswith(marker[:length])
    )
    return max(lengths, default=0)


class StopFinder:
    """Passes text on up to the first stop string, holding back what may be the start of one."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self.found = False
        self._stops = stops
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        hits = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if hits:
            self.found, self._held = True, ""
            return text[: min(hits)[1]]
        end = len(text) - held_suffix(text, self._stops)
        self._held = text[end:]
        return text[:end]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
