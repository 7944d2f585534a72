"""Chooses a label by the probability of its whole text, and not by the first token."""

import heapq
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from strictcall.decode.checks.conflicts.probe import bytes_of
from strictcall.decode.checks.conflicts.transcript import Transcript

# Beginnings that are scored in all, and how many of them share a pass.
_MOST_SCORED = 96
_AT_ONCE = 4


class _Beginning(NamedTuple):
    # The negative log-probability, which more tokens can only raise.
    cost: float
    tokens: tuple[int, ...]
    labels: tuple[int, ...]
    whole: bool = False


def likeliest(
    transcript: Transcript, lead: str, texts: Sequence[str], ends: Sequence[int]
) -> Generator[None, None, int]:
    """The index of the likeliest of `texts`, with one of `ends` after it. All begin with `lead`.

    The search is best first, so it scores only the beginnings that could still win.
    """
    plan, jobs, vocabulary = transcript.plan, transcript.jobs, transcript.plan.vocabulary
    kept = [token.id for token in transcript.shared_tokens(lead)]
    shared = len(vocabulary.spell(kept))
    labels = [
        vocabulary.encode_exactly(bytes_of(it)[shared:], plan.rendered.markers) for it in texts
    ]
    queue, scored = [_Beginning(0.0, (), tuple(range(len(labels))))], 0
    while not queue[0].whole and scored < _MOST_SCORED:
        batch: list[_Beginning] = []
        while queue and not queue[0].whole and len(batch) < _AT_ONCE:
            batch.append(heapq.heappop(queue))
        branches = [_branches(beginning, labels) for beginning in batch]
        started = [
            jobs.submit(
                **plan.prompt_fields(),
                max_tokens=len(kept) + len(beginning.tokens) + 1,
                sampling=plan.request.options,
                random=np.random.default_rng(0),
                kept=[*kept, *beginning.tokens],
                candidates=[ends if token is None else [token] for token in branch],
            )
            for beginning, branch in zip(batch, branches, strict=True)
        ]
        for beginning, branch, job in zip(batch, branches, started, strict=True):
            step = yield from jobs.next_step(job)
            jobs.end(job)
            for (token, members), score in zip(branch.items(), step.scores, strict=True):
                tokens = beginning.tokens if token is None else (*beginning.tokens, token)
                longer = _Beginning(beginning.cost - score, tokens, tuple(members), token is None)
                heapq.heappush(queue, longer)
        scored += len(batch)
    return min(queue, key=lambda beginning: (not beginning.whole, beginning.cost)).labels[0]


def _branches(
    beginning: _Beginning, labels: Sequence[Sequence[int]]
) -> dict[int | None, list[int]]:
    """The labels by their next token, which is None for those that end here."""
    branches: dict[int | None, list[int]] = {}
    for index in beginning.labels:
        rest = labels[index][len(beginning.tokens) :]
        branches.setdefault(rest[0] if rest else None, []).append(index)
    return branches
