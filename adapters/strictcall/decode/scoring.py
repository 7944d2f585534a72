"""Scores whole texts as replies to a request. Nothing is sampled."""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from strictcall.decode.completion import EngineWork
from strictcall.engine.job import Job
from strictcall.messages import Event, Reply, Timings, Usage


class _Beginning(NamedTuple):
    tokens: tuple[int, ...]
    # The texts that begin so, by their next token. That is None for those that end here.
    branches: dict[int | None, list[int]]


class Scoring(EngineWork):
    """Each beginning is evaluated once for all the texts that share it."""

    def _run(self) -> Generator[Event | None]:
        plan, vocabulary, candidates = self._plan, self._plan.vocabulary, self.request.candidates
        assert candidates
        wholes = (plan.dictated + text.encode() for text in candidates.texts)
        texts = [tuple(vocabulary.encode_exactly(it, plan.rendered.markers)) for it in wholes]
        ends = [
            token
            for end in candidates.ends
            for token in (vocabulary.tokens_starting(end.encode()) if end else vocabulary.ends)
        ]
        scores = [0.0] * len(texts)
        level = [_beginning(self._dictated(texts), range(len(texts)), texts)]
        while level:
            jobs = [self._submit(beginning, ends) for beginning in level]
            following = []
            for beginning, job in zip(level, jobs, strict=True):
                step = yield from self._jobs.next_step(job)
                self._jobs.end(job)
                for (token, members), score in zip(
                    beginning.branches.items(), step.scores, strict=True
                ):
                    for member in members:
                        scores[member] += score if token is not None or ends else 0.0
                    if token is not None:
                        following.append(_beginning((*beginning.tokens, token), members, texts))
            level = [it for it in following if ends or it.branches.keys() != {None}]
        yield self._reply(scores)

    def _dictated(self, texts: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        """The tokens of the prefill that all texts share. They are not scored."""
        pieces, room = self._plan.vocabulary.pieces, len(self._plan.dictated)
        shared = []
        for first, *others in zip(*texts, strict=False):
            room -= len(pieces[first])
            if room < 0 or any(other != first for other in others):
                break
            shared.append(first)
        return tuple(shared)

    def _submit(self, beginning: _Beginning, ends: Sequence[int]) -> Job:
        # Without ends, any token stands in, and its score is not used.
        last = ends or [0]
        return self._jobs.submit(
            **self._plan.prompt_fields(),
            max_tokens=len(beginning.tokens) + 1,
            sampling=self.request.options,
            random=np.random.default_rng(0),
            kept=list(beginning.tokens),
            candidates=[last if token is None else [token] for token in beginning.branches],
        )

    def _reply(self, scores: Sequence[float]) -> Reply:
        first, *later = work = self._jobs.progress
        usage = Usage(self.prompt_tokens, 0, first.cached_tokens)
        spent = math.fsum(job.prompt_ms for job in later)
        timings = Timings(sum(job.forward_passes for job in work), 0, first.prompt_ms, spent)
        return Reply("", "", (), "stop", usage, timings, "", scores=tuple(scores))


def _beginning(
    tokens: tuple[int, ...], members: Sequence[int], texts: Sequence[tuple[int, ...]]
) -> _Beginning:
    branches: dict[int | None, list[int]] = {}
    for member in members:
        rest = texts[member][len(tokens) :]
        branches.setdefault(rest[0] if rest else None, []).append(member)
    return _Beginning(tokens, branches)
