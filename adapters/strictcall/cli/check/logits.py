"""Times the engine, and holds the logits of its short cuts against those of a fresh sequence."""

import itertools
import queue
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from strictcall.cli.check.report import Outcome
from strictcall.engine.engine import Engine
from strictcall.engine.job import Continuation, Job, Progress, Step, Token
from strictcall.errors import ContextOverflowError
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options

# Log-probabilities by token id, best first.
Row = dict[int, float]

# Kernels round a quantised model's activations differently for each shape of pass. On Granite at
# Q4_K_M that makes a `_difference` of up to 0.3. Lost or foreign cells make one of 1 to 4.
_TOLERANCE = 0.7
_COMPARED = 100
_REPORTED = 1000
_WRITTEN = 16
# The most to spend on prompts that are longer than a sliding window.
_WINDOW_SECONDS = 40
_FRESH_PROMPTS = 4

# What comes after each beginning of the copy depends on text that stands well before it.
_NOTE = "Ship 4173 copper kettles from Lisbon to Oslo on Tuesday, and bill Marta Quill for them."
_PROMPT = f"The note says: {_NOTE}\nWord for word, the note says: Ship 4173 copper kettles from"
_COPY = " Lisbon to Oslo on Tuesday, and bill Marta"
_WRONG = " Madrid, but never send it"


class _Done(NamedTuple):
    prompt: list[int]
    tokens: list[Token]
    scores: Sequence[float]
    progress: Progress


class Jobs:
    """Runs tokens through the engine's own scheduler and cache, and leaves nothing on disk."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # Tokens a second, once they have been timed.
        self.reading = 0.0

    def encode(self, text: str) -> list[int]:
        return self.engine.vocabulary.encode_text(text, continuation=True)

    def prompt(self, padding: int = 0) -> list[int]:
        vocabulary = self.engine.vocabulary
        start = [vocabulary.bos] if vocabulary.adds_bos and vocabulary.bos is not None else []
        numbers = self.encode(" ".join(map(str, range(padding))) + "\n")[:padding]
        return start + numbers + self.encode(_PROMPT)

    def run(
        self, *prompts: list[int], count: int = 1, banned: Sequence[int] = (), **fields: Any
    ) -> list[_Done]:
        """All at once, `count` tokens each. Without a `scope`, they share nothing."""
        if max(map(len, prompts)) + 4 * _WRITTEN > self.engine.context_size:
            raise ContextOverflowError("The context is too small for the check.")
        if "candidates" not in fields:
            banned = [*banned, *self.engine.vocabulary.ends]
        sampling = parse_options(
            Options, {"temperature": 0, "logit_bias": dict.fromkeys(banned, -1e9)}
        )
        inboxes = [queue.SimpleQueue[Step | Exception]() for _ in prompts]
        for prompt, inbox in zip(prompts, inboxes, strict=True):
            own: dict[str, Any] = {"scope": secrets.token_hex(), "persistent": False, **fields}
            random = np.random.default_rng(0)
            self.engine.submit(Job(prompt, count, sampling, random, inbox.put, **own))
        return list(map(_wait, prompts, inboxes))

    def fresh(self, tokens: list[int]) -> Row:
        [done] = self.run(tokens, top_logprobs=_COMPARED)
        return dict(done.tokens[0].alternatives)

    def difference(self, done: _Done) -> float:
        """That of the row from which its last token was chosen."""
        *before, last = done.tokens
        fresh = self.fresh(done.prompt + [token.id for token in before])
        return _difference(fresh, dict(last.alternatives))


def speed(jobs: Jobs) -> Outcome:
    prompt = jobs.prompt(64) + jobs.encode(_COPY + " Quill for them.\nA poem on the sea:\n")
    [done] = jobs.run(prompt, count=_WRITTEN + 1)
    jobs.reading = 1000 * len(prompt) / done.progress.prompt_ms
    writing = 1000 * _WRITTEN / done.progress.generation_ms
    return Outcome("ok", f"{jobs.reading:,.0f} prompt and {writing:,.1f} new tokens a second")


def cached(jobs: Jobs) -> Outcome:
    """After a reply, two prompts at once: one changes its prompt's end, and one goes on from it."""
    window = jobs.engine.weights.window
    slides = _FRESH_PROMPTS * window < _WINDOW_SECONDS * jobs.reading
    slides = slides and 2 * window < jobs.engine.context_size
    prompt, scope = jobs.prompt(window if slides else 0), secrets.token_hex()
    shared: dict[str, Any] = {"scope": scope, "top_logprobs": _REPORTED}
    # A recurrent state fades, so its checkpoint is taken right where the prompt will change.
    [first] = jobs.run(prompt, count=4, fork=len(prompt) - 2, **shared)
    written = [token.id for token in first.tokens]
    later = jobs.run(prompt[:-2] + jobs.encode(" to")[:1], prompt + written, **shared)
    reused = sum(done.progress.cached_tokens for done in later)
    if not reused:
        return Outcome("skipped", "no prompt was taken from the cache")
    differences = list(map(jobs.difference, later))
    remark = "" if slides or not window else ", all within the sliding window"
    total = sum(len(done.prompt) for done in later)
    return _judged(differences, f"{reused} of {total} tokens reused{remark}")


def drafted(jobs: Jobs) -> Outcome:
    """Guesses share a pass, most are taken back, and others follow in their place.

    First the guesses are dictated, so that this runs whatever `draft` is. Then the model copies a
    text but for one token, which misleads the drafter if the settings have it draft.
    """
    prompt, copy, wrong = jobs.prompt(), jobs.encode(_COPY)[:8], jobs.encode(_WRONG)[:6]
    guesses = [copy[:length] for length in range(1, len(copy) + 1)]
    others = [copy[:2] + wrong[:length] for length in (1, 2)]
    compared = [guesses[len(guesses) // 2], others[-1]]
    fresh = {tuple(it): jobs.fresh(prompt + it) for it in compared}
    continuations = [
        Continuation(tuple(it), [[token] for token in fresh.get(tuple(it), ())])
        for it in guesses + others
    ]
    [scored] = jobs.run(prompt, candidates=[copy[:1]], continuations=continuations)
    scores = iter(scored.scores[1:])
    differences = [
        _difference(row, dict(zip(row, itertools.islice(scores, len(row)), strict=True)))
        for row in fresh.values()
    ]
    [copied] = jobs.run(prompt, count=8, banned=copy[3:4], top_logprobs=_REPORTED)
    differences.append(jobs.difference(copied))
    return _judged(differences, f"{len(guesses)} guesses in a pass, {len(guesses) - 2} taken back")


def _wait(prompt: list[int], inbox: queue.SimpleQueue[Step | Exception]) -> _Done:
    tokens: list[Token] = []
    while True:
        step = inbox.get()
        if isinstance(step, Exception):
            raise step
        tokens += step.tokens
        if step.end:
            return _Done(prompt, tokens, step.scores, step.progress)


def _difference(fresh: Row, other: Row) -> float:
    """How far the likeliest tokens move against one another, as a share of their own spread."""
    least = min(other.values())
    moves = [value - other.get(token, least) for token, value in fresh.items()]
    return float(np.std(moves)) / max(float(np.std(list(fresh.values()))), 1e-6)


def _judged(differences: list[float], what: str) -> Outcome:
    worst = float(np.max(differences))
    detail = f"{what}; {worst:.2f} from fresh logits (limit {_TOLERANCE})"
    return Outcome("ok" if worst <= _TOLERANCE else "fault", detail)
