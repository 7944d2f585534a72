"""Lets the model go on from a place in its reply with no grammar."""

import bisect
import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Self

import numpy as np

from strictcall.decode.plan import Jobs, Plan
from strictcall.engine.job import Job, Token
from strictcall.vocabulary import Vocabulary

LONGEST = 1024
# Once a reply's probes have written this much more than the reply, each further one is short.
_BUDGET, _SHORT = LONGEST, 32
# Reading a text takes as long as it is, so a long one is read again only every so many tokens.
_STRIDE = 16


def text_of(vocabulary: Vocabulary, tokens: Sequence[Token]) -> str:
    """A part of a character survives the way back to bytes."""
    return vocabulary.spell(token.id for token in tokens).decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Probe:
    """What the model writes after `tokens`, greedily. It runs only as far as it is read."""

    def __init__(self, plan: Plan, jobs: Jobs, tokens: Sequence[Token], written: str) -> None:
        """If the last token is the end of generation, there is nothing to run."""
        self._written = written
        self._offset = 0
        self.ended = bool(tokens) and tokens[-1].id in plan.vocabulary.ends
        self.tokens = list(tokens[:-1] if self.ended else tokens)
        self.text = text_of(plan.vocabulary, self.tokens)
        self._start = len(self.tokens)
        self._plan = plan
        self._jobs = jobs
        self._job: Job | None = None
        self._exhausted = self.ended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def offset(self) -> int:
        """Where its text and the written one part."""
        for own, written in zip(
            self.text[self._offset :], self._written[self._offset :], strict=False
        ):
            if own != written:
                break
            self._offset += 1
        return self._offset

    def until(self, is_enough: Callable[[], bool], most: int = LONGEST) -> Generator[None]:
        """Runs until `is_enough`, or until it has written `most` tokens in all."""
        if self._jobs.probed > _BUDGET + 2 * self._start:
            most = min(most, _SHORT)
        while not self._exhausted and (count := len(self.tokens) - self._start) < most:
            if (count < 4 * _STRIDE or count % _STRIDE == 0) and is_enough():
                return
            self._job = self._job or self._submit()
            step = yield from self._jobs.next_step(self._job)
            self.tokens += step.tokens
            self._jobs.probed += len(step.tokens)
            self.text = text_of(self._plan.vocabulary, self.tokens)
            self.ended, self._exhausted = step.end == "stop", step.end is not None

    def close(self) -> None:
        if self._job:
            self._jobs.end(self._job)
            self._job = None

    def tokens_between(self, start: int, end: int) -> list[Token]:
        """Those that have a part in `text[start:end]`."""
        pieces = self._plan.vocabulary.pieces
        ends = list(itertools.accumulate(len(pieces[token.id]) for token in self.tokens))
        first, last = (len(bytes_of(self.text[:offset])) for offset in (start, end))
        return self.tokens[bisect.bisect_right(ends, first) : bisect.bisect_left(ends, last) + 1]

    def _submit(self) -> Job:
        plan = self._plan
        return self._jobs.submit(
            **plan.prompt_fields(),
            # The request's own limit may cut the value short, and then it is not the one meant.
            max_tokens=min(self._start + LONGEST, plan.engine.context_size - plan.prompt_tokens),
            sampling=plan.request.options.model_copy(update={"temperature": 0.0}),
            random=np.random.default_rng(0),
            kept=[token.id for token in self.tokens],
            with_confidence=plan.request.with_confidence,
        )
