"""Scores whole texts as replies to a request. Nothing is sampled."""

import bisect
import itertools
import math
from collections.abc import Callable, Generator, Sequence

import numpy as np

from strictcall.cancellation import checkpoint
from strictcall.decode.completion import EngineWork
from strictcall.decode.plan import Plan
from strictcall.engine.job import Continuation, Job
from strictcall.errors import ContextOverflowError, InvalidRequestError
from strictcall.messages import Event, Reply, Timings, Usage
from strictcall.options.request import Options

_Tokens = tuple[int, ...]
# For each beginning of a text, the tokens that follow it. None stands for the text's end.
_Tree = dict[_Tokens, list[int | None]]

# A job takes a pass for each text, so many texts are shared among a few jobs.
_TEXTS_PER_JOB = 24
_MOST_JOBS = 4


class Scoring(EngineWork):
    """A job reads the prompt once, and then each beginning once for all texts that share it."""

    def __init__(self, plan: Plan, check_open: Callable[[], None]) -> None:
        super().__init__(plan, check_open)
        candidates = self.request.candidates
        assert candidates
        if not candidates.texts:
            raise InvalidRequestError("There are no texts to score.")
        wholes = _encoded(plan, candidates.texts)
        needed, size = len(plan.rendered.prompt) + max(map(len, wholes)), plan.engine.context_size
        if needed > size:
            raise ContextOverflowError(
                f"The prompt and the longest answer have {needed} tokens, which is more than a "
                f"context of {size} holds. Shorten them or raise n_ctx."
            )
        self._kept = _dictated(plan, wholes)
        self._ends = sorted({token for end in candidates.ends for token in _starts(plan, end)})
        end = [None] if self._ends else []
        self._texts = [whole[len(self._kept) :] for whole in wholes]
        self._steps = {text: [*text, *end] for text in sorted(self._texts)}
        self._fork = _tokens_before(plan, candidates.own_text)

    def _run(self) -> Generator[Event | None]:
        texts = list(self._steps)
        size = max(_TEXTS_PER_JOB, math.ceil(len(texts) / _MOST_JOBS))
        trees = [self._tree(texts[at : at + size]) for at in range(0, len(texts), size)]
        jobs = [self._submit(tree) for tree in trees]
        found: dict[tuple[_Tokens, int | None], float] = {}
        for tree, job in zip(trees, jobs, strict=True):
            step = yield from self._jobs.next_step(job)
            self._jobs.end(job)
            asked = [(beginning, token) for beginning in tree for token in tree[beginning]]
            found |= zip(asked, step.scores, strict=True)
        yield self._reply(
            [
                math.fsum(found[text[:at], token] for at, token in enumerate(self._steps[text]))
                for text in self._texts
            ]
        )

    def _tree(self, texts: Sequence[_Tokens]) -> _Tree:
        """Sorted texts give it in depth-first order."""
        # The end stands in where no text has a token, since a job has to score something.
        tree: _Tree = {(): [None]}
        for text in texts:
            for at, token in enumerate(self._steps[text]):
                if token not in (following := tree.setdefault(text[:at], [])):
                    following.append(token)
        return tree

    def _submit(self, tree: _Tree) -> Job:
        first, *others = (
            Continuation(beginning, [self._ends if it is None else [it] for it in following])
            for beginning, following in tree.items()
        )
        return self._jobs.submit(
            **self._plan.prompt_fields(),
            max_tokens=len(self._kept) + max(map(len, tree)) + 1,
            # Penalties steer writing. They would count against a text that repeats a token.
            sampling=Options.model_validate(
                {"temperature": 0, "logit_bias": self.request.options.logit_bias}
            ),
            random=np.random.default_rng(0),
            kept=list(self._kept),
            candidates=first.candidates,
            continuations=others,
            fork=self._fork,
        )

    def _reply(self, scores: Sequence[float]) -> Reply:
        first, *later = work = self._jobs.progress
        usage = Usage(self.prompt_tokens, 0, first.cached_tokens)
        spent = max(job.generation_ms for job in (first, *later))
        timings = Timings(sum(job.forward_passes for job in work), 0, first.prompt_ms, spent)
        return Reply("", "", (), "stop", usage, timings, "", scores=tuple(scores))


def _encoded(plan: Plan, texts: Sequence[str]) -> list[_Tokens]:
    """Each text with the prefill before it. Only the prefill can spell a marker."""
    vocabulary, markers = plan.vocabulary, plan.rendered.markers
    prefill = vocabulary.encode_exactly(plan.dictated, markers)
    cut = max((at + 1 for at, token in enumerate(prefill) if token in markers), default=0)
    rest = vocabulary.spell(prefill[cut:])
    wholes = []
    for text in texts:
        checkpoint()
        whole = (*prefill[:cut], *vocabulary.encode_exactly(rest + text.encode()))
        if vocabulary.spell(whole) != plan.dictated + text.encode():
            raise InvalidRequestError(f"This model has no tokens that spell {text!r:.80}.")
        wholes.append(whole)
    return wholes


def _dictated(plan: Plan, wholes: Sequence[_Tokens]) -> _Tokens:
    """The tokens of the prefill that all texts share. They are not scored."""
    room, shared = len(plan.dictated), []
    for first, *others in zip(*wholes, strict=False):
        room -= len(plan.vocabulary.pieces[first])
        if room < 0 or any(other != first for other in others):
            break
        shared.append(first)
    return tuple(shared)


def _starts(plan: Plan, end: str) -> Sequence[int]:
    """The tokens that show that `end` comes next."""
    vocabulary = plan.vocabulary
    if not end:
        return list(vocabulary.ends)
    markers = plan.rendered.markers
    starting = vocabulary.tokens_starting(end.encode())
    written = [token for token in starting if token in markers or token not in vocabulary.control]
    return written or vocabulary.encode_exactly(end.encode(), markers)[:1]


def _tokens_before(plan: Plan, text: str) -> int:
    """How many of the prompt's tokens end before the last place of `text`. 0 if it has none."""
    if not text:
        return 0
    pieces = [plan.vocabulary.pieces[it] if it >= 0 else b"" for it in plan.rendered.prompt]
    offset = b"".join(pieces).rfind(text.encode())
    return bisect.bisect_left(list(itertools.accumulate(map(len, pieces))), offset)
