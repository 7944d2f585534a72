"""A context whose prompts may hold images, as the runs of negative ids of an `ImageEncoder`.

The scheduler may cut a prompt anywhere, but a tile is evaluated whole, when its last id arrives.
Some models give a tile fewer positions than tokens, so callers' positions are translated too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from strictcall.engine.context import Logits, Span
from strictcall.engine.native.context import NativeContext
from strictcall.engine.native.image_encoder import ImageEncoder
from strictcall.engine.native.library import bindings
from strictcall.errors import GenerationError


class _Placed(NamedTuple):
    """A tile in the cache, by the indices of its tokens."""

    start: int
    end: int
    # Added to the index of a later token, it gives that token's position.
    shift: int


@dataclass
class _Held:
    """What one sequence holds beyond plain text."""

    tiles: list[_Placed] = field(default_factory=list)
    # Tokens that were evaluated for a pass that then found the cache full.
    ahead: list[int] = field(default_factory=list)

    def position(self, index: int) -> int:
        return index + next((it.shift for it in reversed(self.tiles) if it.end <= index), 0)

    def whole(self, length: int) -> int:
        """The longest length up to this one that ends inside no tile."""
        return next((it.start for it in self.tiles if it.start < length < it.end), length)


class VisionContext:
    def __init__(self, context: NativeContext, images: ImageEncoder) -> None:
        self._context = context
        self._images = images
        self._held: dict[int, _Held] = {}
        self._ran_text = False
        images.pass_size = bindings().llama_n_ubatch(context.pointer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def decode(self, spans: Sequence[Span]) -> bool:
        """Each span's images, and its text before them, go first. What is left is one pass."""
        texts, taken = [], {}
        for span in spans:
            if span.sequence not in self._held and min(span.tokens) >= 0:
                texts.append(span)
                continue
            held = self._held.setdefault(span.sequence, _Held())
            done = self._catch_up(span, held)
            if done is None:
                return False
            taken[span.sequence] = done
            if done < len(span.tokens):
                position = held.position(span.position + done)
                texts.append(span._replace(position=position, tokens=span.tokens[done:]))
        self._ran_text = bool(texts)
        if texts and not self._context.decode(texts):
            return False
        for sequence, done in taken.items():
            del self._held[sequence].ahead[:done]
        return True

    def logits(self) -> Logits:
        rows = self._context.logits()
        return rows if self._ran_text else rows[:0]

    def clear(self, sequence: int) -> None:
        self._held.pop(sequence, None)
        self._context.clear(sequence)

    def copy(self, source: int, target: int) -> None:
        self._held.pop(target, None)
        if held := self._held.get(source):
            self._held[target] = _Held(list(held.tiles), list(held.ahead))
        self._context.copy(source, target)

    def can_trim(self, sequence: int, length: int) -> bool:
        held = self._held.get(sequence) or _Held()
        return self._context.can_trim(sequence, held.position(held.whole(length)))

    def trim(self, sequence: int, length: int) -> bool:
        held = self._held.get(sequence) or _Held()
        length = held.whole(length)
        if not self._context.trim(sequence, held.position(length)):
            return False
        held.tiles = [tile for tile in held.tiles if tile.end <= length]
        held.ahead = []
        return True

    def _catch_up(self, span: Span, held: _Held) -> int | None:
        """Evaluates a span through its last image, and says how far that is. None if it is full."""
        tokens = list(span.tokens)
        done = min(len(held.ahead), len(tokens))
        if held.ahead[:done] != tokens[:done] or (span.wants_logits and done == len(tokens)):
            self._take_back(span.sequence, span.position)
            done = 0
        for index in range(done, len(tokens)):
            if tokens[index] >= 0:
                continue
            if done < index:
                position = held.position(span.position + done)
                text = Span(span.sequence, position, tokens[done:index], False)
                if not self._context.decode([text]):
                    return None
                held.ahead += tokens[done:index]
            if not self._evaluate(span.sequence, held, span.position + index + 1, tokens[index]):
                return None
            held.ahead.append(tokens[index])
            done = index + 1
        return done

    def _evaluate(self, sequence: int, held: _Held, end: int, token: int) -> bool:
        tile = self._images.tile_ending_in(token)
        if tile is None:
            return True
        start = end - tile.length
        position = held.position(start)
        if self._images.evaluate(self._context.pointer, tile, sequence, position):
            held.tiles.append(_Placed(start, end, position + tile.positions - end))
            return True
        # A tile that takes several passes may have got part of the way.
        if not self._context.trim(sequence, position):
            raise GenerationError("The cache filled up in the middle of an image; raise n_ctx.")
        return False

    def _take_back(self, sequence: int, length: int) -> None:
        if not (self.can_trim(sequence, length) and self.trim(sequence, length)):
            raise GenerationError("The cache filled up while an image was read; raise n_ctx.")
