"""What a forward pass costs: the shape that its kernels give it, scaled by timings of real ones."""

import math
import statistics
from collections import deque
from typing import NamedTuple

# A CPU multiplies 16 tokens at once, then 4 at once, and what is left one by one, at a work of 1.
_TILE = 16
_TILE_WORK, _FOUR_WORK = 7.5, 3.3
# On a GPU, so many tokens double the time of a pass. Up to 32, it is that of the next power of two.
_GPU_TOKENS, _GPU_TILED = 48, 32
# Until passes have been timed: seconds for a parameter and a unit of work.
_CPU_SECONDS, _GPU_SECONDS = 2e-11, 1e-12
_LARGE = 256
# The timings that are kept of each kind of pass, and how many it takes to outvote a slow one.
_REMEMBERED, _FEWEST = 8, 3
# So many passes after its last timing, a kind of pass is expected to cost as its neighbours do.
_STALE = 128
# The most by which one pass changes the machine's load, and how fast that goes back to 1.
_LOAD_STEP, _LOAD_DECAY = 1.5, 0.98
# A kind of pass that is within this factor of the others is taken to cost as the model says.
_NOISE = 1.25


def size_class(tokens: int) -> int:
    return 1 << (tokens - 1).bit_length()


def to_whole_tiles(tokens: int) -> int:
    """How many tokens a pass lacks to be a power of two, or else to end with a full tile."""
    return -tokens % min(size_class(tokens), _TILE)


class CostModel(NamedTuple):
    # Of the layers that every token goes through.
    parameters: int = 0
    # The work of a row of logits, in tokens.
    row_weight: float = 0.0
    on_gpu: bool = False

    def work(self, tokens: int, rows: int) -> float:
        """Reading the weights counts as 1."""
        return 1 + self._products(tokens) + self.row_weight * self._products(rows)

    def _products(self, count: int) -> float:
        if self.on_gpu:
            return (size_class(count) if 0 < count < _GPU_TILED else count) / _GPU_TOKENS
        tiles, rest = divmod(count, _TILE)
        return tiles * _TILE_WORK + rest // 4 * _FOUR_WORK + rest % 4


class PassCosts:
    def __init__(self, model: CostModel) -> None:
        self._model = model
        # By kind of pass: seconds for a unit of work, and the number of the last that was timed.
        self._timings: dict[int, deque[float]] = {}
        self._timed: dict[int, int] = {}
        self._passes = 0
        self._rates = {1: model.parameters * (_GPU_SECONDS if model.on_gpu else _CPU_SECONDS)}
        self._nearest: dict[int, float] = {}
        # Other work slows all passes alike. It is divided out, so that timings of any age compare.
        self._load = 1.0

    def knows(self, tokens: int) -> bool:
        """False if only larger passes have been timed of late."""
        return min(self._rates) <= size_class(tokens)

    def per_token(self, tokens: int = _LARGE) -> float:
        """Seconds for a token and its row, in a pass of so many."""
        return self.seconds(tokens, tokens) / tokens

    def seconds(self, tokens: int, rows: int) -> float:
        kind = _kind(tokens)
        if kind not in self._nearest:
            nearest = min(self._rates, key=lambda other: abs(math.log(other / kind)))
            self._nearest[kind] = self._rates[nearest]
        return self._load * self._nearest[kind] * self._model.work(tokens, rows)

    def record(self, tokens: int, rows: int, seconds: float) -> None:
        kind = _kind(tokens)
        timings = self._timings.setdefault(kind, deque(maxlen=_REMEMBERED))
        rate = seconds / self._model.work(tokens, rows) / self._load
        if len(timings) >= _FEWEST and min(timings) > 0:
            step = math.sqrt(rate / statistics.median_low(timings))
            self._load = self._load**_LOAD_DECAY * min(_LOAD_STEP, max(1 / _LOAD_STEP, step))
        timings.append(rate)
        self._timed[kind] = self._passes = self._passes + 1
        # Else one busy moment would rule a size out for good.
        for stale in [it for it in self._timings if self._timed[it] + _STALE < self._passes]:
            del self._timings[stale]
        self._update_rates()

    def _update_rates(self) -> None:
        known = (it for it in self._timings.items() if len(it[1]) >= _FEWEST)
        if rates := {kind: statistics.median_low(timings) for kind, timings in known}:
            usual = statistics.median(rates.values())
            self._rates = {
                kind: usual if usual / _NOISE < rate < usual * _NOISE else rate
                for kind, rate in rates.items()
            }
            self._nearest = {}


def _kind(tokens: int) -> int:
    """Passes are timed by the next power of two, and those of whole tiles apart from the rest."""
    return size_class(tokens) - bool(to_whole_tiles(tokens))
