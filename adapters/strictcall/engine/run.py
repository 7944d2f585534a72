"""A job while the engine works on it: its tokens so far, and the choice of the next."""

import time
from collections.abc import Collection

from strictcall.engine.job import End, Job, Progress, Step, Token
from strictcall.engine.sampling import Logits, Sampler


class Run:
    def __init__(self, job: Job, ends: Collection[int]) -> None:
        self.job = job
        self.tokens = job.prompt + job.kept
        self.done = False
        self.cached_tokens: int | None = None
        self.forward_passes = 0
        self._output = list(job.kept)
        self._ends = ends
        self._created = time.perf_counter()
        self._prompt_done: float | None = None

    @property
    def generating(self) -> bool:
        return self._prompt_done is not None

    def begin(self) -> None:
        """Takes what the grammar forces at the start, so that it is evaluated with the prompt."""
        self._extend([])

    def advance(self, logits: Logits, sampler: Sampler) -> None:
        job = self.job
        self._prompt_done = self._prompt_done or time.perf_counter()
        scores = None if job.top_logprobs is None else sampler.logprobs(logits)
        forced = job.matcher.forced() if job.matcher and scores is not None else []
        if forced:
            chosen: int | None = forced[0]
        else:
            banned = [tokens[-1] for tokens in job.refused if tokens[:-1] == self._output]
            chosen = sampler.choose(
                logits, job.sampling, job.random, job.matcher, self._output, banned
            )
        if chosen is None or chosen in self._ends:
            self._report([], "stuck" if chosen is None else "stop")
            return
        token = Token(chosen, bool(forced))
        if scores is not None:
            best = list(sampler.top(scores, job.top_logprobs)) if job.top_logprobs else []
            alternatives = [(int(other), float(scores[other])) for other in best]
            token = token._replace(logprob=float(scores[chosen]), alternatives=alternatives)
        self._append([chosen])
        self._extend([token])

    def fail(self, error: Exception) -> None:
        self.done = True
        self.job.deliver(error)

    def _extend(self, new: list[Token]) -> None:
        job, matcher = self.job, self.job.matcher
        # A log-probability needs a pass of its own, so nothing is skipped when they are wanted.
        if matcher and job.top_logprobs is None:
            while forced := matcher.forced()[: job.max_tokens - len(self._output)]:
                self._append(forced)
                new += [Token(token, forced=True) for token in forced]
        if matcher and matcher.finished():
            self._report(new, "stop")
        elif len(self._output) >= job.max_tokens:
            self._report(new, "length")
        elif new:
            self._report(new, None)

    def _append(self, tokens: list[int]) -> None:
        if self.job.matcher:
            self.job.matcher.advance(tokens)
        self.tokens += tokens
        self._output += tokens

    def _report(self, tokens: list[Token], end: End | None) -> None:
        now = time.perf_counter()
        prompt_done = self._prompt_done or now
        progress = Progress(
            cached_tokens=min(self.cached_tokens or 0, len(self.job.prompt)),
            forward_passes=self.forward_passes,
            prompt_ms=(prompt_done - self._created) * 1000,
            generation_ms=(now - prompt_done) * 1000,
        )
        self.done = end is not None
        self.job.deliver(Step(tokens, end, progress))
