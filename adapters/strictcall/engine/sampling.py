"""Chooses tokens from the rows of logits of a pass, in NumPy.

All rows are scanned at once. Most choices then need nothing but what the scan found.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strictcall.engine.context import Logits
from strictcall.engine.job import MaskedToken
from strictcall.errors import GenerationError
from strictcall.grammar.matcher import Mask, Matcher
from strictcall.options.request import Options

Indices = NDArray[np.intp]
# Calls a function on slices that cover so many rows, perhaps on several threads.
Spread = Callable[[Callable[[slice], Any], int], Iterable[Any]]

_BLOCK = 256
_WITHIN_BLOCK = np.arange(_BLOCK)
# Below this temperature the division overflows, and the choice is greedy anyway.
_COLDEST = 1e-6
# Above this one every choice is as likely, and a masked logit would become NaN.
_HOTTEST = 1e6
# In logits: a twentieth of the probability.
_CLOSE = 3.0
_FEW = 16
_NOT_FINITE = "The model's logits are not finite; its weights may be corrupt."


@dataclass(slots=True)
class Row:
    """The logits for one token, and what is known of them so far."""

    logits: Logits
    best: int
    peak: float
    # The second highest logit, if the scan looked for it.
    second: float | None = None
    mask: Mask | None = None
    # The sum of the exponentials, with the peak at 1.
    total: float | None = None


def on_this_thread(work: Callable[[slice], Any], rows: int) -> Iterable[Any]:
    return [work(slice(0, rows))]


def is_greedy(sampling: Options) -> bool:
    return bool(sampling.temperature < _COLDEST)


class Sampler:
    """One per engine: it keeps scratch space, so that no row is allocated per token."""

    def __init__(self, vocabulary_size: int, spread: Spread = on_this_thread) -> None:
        self._size = vocabulary_size
        self._spread = spread
        self._blocks = np.zeros((math.ceil(vocabulary_size / _BLOCK), _BLOCK), dtype=np.float32)
        self._scratch = self._blocks.reshape(-1)[:vocabulary_size]
        self._block_starts = np.arange(0, vocabulary_size, _BLOCK)

    def scan(self, logits: Logits, *, greedy: bool = False) -> list[Row]:
        """Reads each row of a matrix once. Only choices that are not `greedy` need the second."""
        if not len(logits):
            return []
        rows = np.arange(len(logits))
        if greedy:
            best = np.concatenate(list(self._spread(lambda at: logits[at].argmax(1), len(rows))))
            return list(map(Row, logits, best.tolist(), logits[rows, best].tolist()))
        parts = self._spread(lambda at: self._peaks(logits[at]), len(rows))
        peaks = np.concatenate(list(parts))
        blocks = peaks.argmax(1)
        ids = blocks[:, None] * _BLOCK + _WITHIN_BLOCK
        inner = logits[rows[:, None], np.minimum(ids, self._size - 1)]
        within = inner.argmax(1)
        best, peak = ids[rows, within], inner[rows, within]
        inner[ids >= self._size] = inner[rows, within] = peaks[rows, blocks] = -np.inf
        second = np.maximum(inner.max(1), peaks.max(1))
        return list(map(Row, logits, best.tolist(), peak.tolist(), second.tolist()))

    def adjust(self, row: Row, sampling: Options, output: Sequence[int]) -> Row:
        """Applies bias and penalties, in place."""
        logits, window = row.logits, sampling.last_n_tokens_size
        penalises = bool(window and output) and (
            sampling.repeat_penalty != 1 or sampling.presence_penalty or sampling.frequency_penalty
        )
        if not (penalises or sampling.logit_bias):
            return row
        for token, bias in sampling.logit_bias.items():
            logits[token] += bias
        if penalises:
            counts = Counter(output[-window:] if window > 0 else output)
            tokens, penalty = list(counts), sampling.repeat_penalty
            seen = logits[tokens]
            scaled = np.where(seen > 0, seen / penalty, seen * penalty) - sampling.presence_penalty
            repeats = np.fromiter(counts.values(), dtype=np.float32)
            logits[tokens] = scaled - sampling.frequency_penalty * repeats
        return self.scan(logits[None], greedy=is_greedy(sampling))[0]

    def choose(
        self,
        row: Row,
        sampling: Options,
        random: np.random.Generator,
        matcher: Matcher | None = None,
    ) -> int | None:
        """None means that no token is allowed."""
        if row.peak == -math.inf:
            return None
        if not math.isfinite(row.peak):
            raise GenerationError(_NOT_FINITE)
        sure = 0.0
        if matcher is None or matcher.allows(row.best):
            if is_greedy(sampling):
                return row.best
            # The best token has at least this probability. Masks and cut-offs only raise it.
            if row.second is not None:
                others = self._size * math.exp((row.second - row.peak) / sampling.temperature)
                sure = 0.9999 / (1 + others)
            if random.random() < sure:
                return row.best
        return self._draw_allowed(row, sampling, random, matcher, sure)

    def masked(self, row: Row, matcher: Matcher) -> MaskedToken | None:
        """The best token if it is refused, or else a refused one that comes close to it."""
        if matcher.allows(row.best):
            return self._runner_up(row, matcher.allows)
        weights = self._weights(row.logits, row.peak)
        row.total = total = float(weights.sum())
        allowed = float(np.multiply(weights, _mask(row, matcher), out=weights).sum())
        return MaskedToken(row.best, 1 / total, allowed / total)

    def displaced(self, row: Row, forced: int) -> MaskedToken | None:
        """As `masked`, where the grammar forces one token."""
        if not math.isfinite(row.peak):
            return None
        if row.best == forced:
            return self._runner_up(row, lambda token: token == forced)
        return MaskedToken(row.best, self.probability(row, row.best), self.probability(row, forced))

    def _runner_up(self, row: Row, allows: Callable[[int], bool]) -> MaskedToken | None:
        if row.second is not None and row.second < row.peak - _CLOSE:
            return None
        close = np.flatnonzero(row.logits >= row.peak - _CLOSE)
        # With many as likely, the model has no second choice to speak of.
        ranked = close[np.argsort(-row.logits[close])].tolist() if len(close) <= _FEW else []
        token = next((token for token in ranked[1:] if not allows(token)), None)
        if token is None:
            return None
        probability = self.probability(row, token)
        return MaskedToken(token, probability, 1 - probability, runner_up=True)

    def probability(self, row: Row, token: int) -> float:
        return math.exp(float(row.logits[token]) - row.peak) / self._total(row)

    def logprobs(self, row: Row) -> Logits:
        """The model's own log-probabilities, before bias, grammar and temperature."""
        result: Logits = row.logits - np.float32(row.peak + math.log(self._total(row)))
        return result

    def scores(self, row: Row, candidates: Sequence[Sequence[int]]) -> list[float]:
        """The log-probability that the next token is one of a set, for each set."""
        if not math.isfinite(row.peak):
            raise GenerationError(_NOT_FINITE)
        total = row.peak + math.log(self._total(row))
        return [float(np.logaddexp.reduce(row.logits[list(it)])) - total for it in candidates]

    def top(self, logits: Logits, count: int) -> Indices:
        """The `count` likeliest tokens, best first, without sorting the rest."""
        ids = None
        if 4 * count < len(self._block_starts):
            # They lie in the blocks with the highest peaks.
            blocks = np.sort(np.argpartition(self._peaks(logits), -count)[-count:])
            ids = (blocks[:, None] * _BLOCK + _WITHIN_BLOCK).ravel()
            ids = ids[: np.searchsorted(ids, self._size)]
            logits = logits[ids]
        floor = np.partition(logits, -count)[-count] if count < len(logits) else -np.inf
        found = np.flatnonzero(logits > floor)
        found = found[np.argsort(-logits[found], kind="stable")]
        if floor > -np.inf:
            found = np.concatenate([found, np.flatnonzero(logits == floor)[: count - len(found)]])
        return found if ids is None else ids[found]

    def _draw_allowed(
        self,
        row: Row,
        sampling: Options,
        random: np.random.Generator,
        matcher: Matcher | None,
        sure: float,
    ) -> int | None:
        if matcher is None:
            return self._draw(row.logits, row.best, sampling, random, sure)
        truncates = sampling.top_k > 0 or sampling.top_p < 1 or sampling.min_p > 0
        if not (truncates or is_greedy(sampling)) and matcher.allows(row.best):
            # Drawing again under the mask after a refusal gives the masked distribution exactly,
            # unless a cut-off depends on which tokens are left.
            token, sure = self._draw(row.logits, row.best, sampling, random, sure), 0.0
            if matcher.allows(token):
                return token
        logits = np.where(_mask(row, matcher), row.logits, -np.inf)
        best = int(logits.argmax())
        if logits[best] == -np.inf:
            return None
        return best if is_greedy(sampling) else self._draw(logits, best, sampling, random, sure)

    def _draw(
        self,
        logits: Logits,
        best: int,
        sampling: Options,
        random: np.random.Generator,
        sure: float,
    ) -> int:
        """Draws from what is left of the distribution, once `best` has had its `sure` share."""
        peak = float(logits[best])
        kept = self._truncate(logits, peak, sampling)
        if kept is not None:
            weights = np.exp((logits[kept] - peak) / min(sampling.temperature, _HOTTEST))
            weights[weights.argmax()] -= sure * weights.sum()
            return int(kept[_pick(weights, random)])
        self._weights(logits, peak, sampling.temperature)
        sums = self._blocks.sum(axis=1)
        spent = sure * sums.sum()
        self._scratch[best] -= spent
        sums[best // _BLOCK] -= spent
        block = _pick(sums, random)
        return block * _BLOCK + _pick(self._blocks[block], random)

    def _truncate(self, logits: Logits, peak: float, sampling: Options) -> Indices | None:
        kept = self.top(logits, sampling.top_k) if sampling.top_k > 0 else None
        if sampling.top_p < 1:
            if kept is None:
                wanted = sampling.top_p * self._weights(logits, peak).sum()
                count = 64
                kept = self.top(logits, count)
                while len(kept) == count and self._scratch[kept].sum() < wanted:
                    count *= 8
                    kept = self.top(logits, count)
            else:
                wanted = sampling.top_p * np.exp(logits[kept] - peak).sum()
            kept = kept[: np.searchsorted(np.cumsum(np.exp(logits[kept] - peak)), wanted) + 1]
        if sampling.min_p > 0:
            floor = peak + math.log(sampling.min_p)
            kept = np.flatnonzero(logits >= floor) if kept is None else kept[logits[kept] >= floor]
        return kept

    def _peaks(self, logits: Logits) -> Logits:
        peaks: Logits = np.maximum.reduceat(logits, self._block_starts, axis=-1)
        return peaks

    def _total(self, row: Row) -> float:
        if row.total is None:
            row.total = float(self._weights(row.logits, row.peak).sum())
        return row.total

    def _weights(self, logits: Logits, peak: float, temperature: float = 1.0) -> Logits:
        np.subtract(logits, peak, out=self._scratch)
        if temperature != 1:
            self._scratch *= 1 / min(temperature, _HOTTEST)
        return np.exp(self._scratch, out=self._scratch)


def _mask(row: Row, matcher: Matcher) -> Mask:
    if row.mask is None:
        row.mask = matcher.mask()
    return row.mask


def _pick(weights: Logits, random: np.random.Generator) -> int:
    bounds = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(bounds, random.random() * bounds[-1], side="right"))
