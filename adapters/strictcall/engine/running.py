"""A job while the engine works on it: its tokens so far, and the choice of the next."""

import itertools
import time
from collections.abc import Callable, Sequence

from strictcall.engine.context import Span
from strictcall.engine.drafting import Drafter, Guess, Place, Spelling
from strictcall.engine.job import End, Job, Progress, Rival, Step, Token
from strictcall.engine.prefix_tree import common_prefix
from strictcall.engine.sampling import Row, Sampler
from strictcall.errors import GenerationError

# OpenAI's log-probability for a token that cannot occur.
_IMPOSSIBLE = -9999.0

Send = Callable[[Job, Step | Exception], None]


class RunningJob:
    def __init__(self, job: Job, spelling: Spelling, send: Send) -> None:
        self.job = job
        self.tokens: list[int] = []
        self.begun = False
        self.done = False
        self.cached_tokens: int | None = None
        self.forward_passes = 0
        # Lengths of its prompt at which the state goes to disk.
        self.saves: list[int] = []
        # What its span in the coming pass holds beyond `tokens`.
        self.ahead: list[Guess] = []
        self._output: list[int] = []
        self._written: list[Token] = []
        self._undelivered: list[Token] = []
        self._spelling = spelling
        self._send = send
        self._drafter: Drafter | None = None
        # What is left to write of the closer's ending, once it has taken over.
        self._ending: list[int] | None = None
        # Set while what the grammar forces waits for a row, to hear what the model wanted.
        self._hearing = False
        self._prompt_done: float | None = None

    @property
    def generating(self) -> bool:
        return self._prompt_done is not None

    @property
    def over(self) -> bool:
        return self.done or self.job.cancelled

    def begin(self) -> None:
        """Takes what the grammar forces at the start, so that it is evaluated with the prompt."""
        job, self.begun = self.job, True
        self.tokens, self._output = job.prompt + job.kept, list(job.kept)
        self._written = [Token(token) for token in job.kept]
        self._extend([])

    def waiting_tokens(self, *, trims: bool) -> list[Guess]:
        """The forced tokens that wait for a hearing. They can share the pass that gives it."""
        job = self.job
        if not (self._hearing and job.matcher and job.top_logprobs is None):
            return []
        # Only the closer can keep them from coming true.
        if job.closer and not trims:
            return []
        matcher = job.matcher.copy()
        tokens: list[int] = []
        while len(tokens) < self._room and (forced := matcher.forced()):
            matcher.advance(forced)
            tokens += forced
        if len(tokens) >= self._room or matcher.finished():
            return []
        last = len(tokens) - 1
        return [Guess(token, "forced", 1, Place(), at == last) for at, token in enumerate(tokens)]

    def draft(self, most: int, least: float) -> list[Guess]:
        """Up to `most` tokens that may come next, each with a chance of at least `least`."""
        if self._ending is not None:
            return []
        self._drafter = self._drafter or Drafter(self._spelling, self.job.prompt)
        self._drafter.follow(self._written)
        guesses = self._drafter.guesses(self.job.matcher, least)
        try:
            return list(itertools.islice(guesses, max(0, min(most, self._room - 1))))
        except GenerationError:
            # The grammar may fail on a path that the reply never takes.
            return []

    def needs_row(self, guess: Guess) -> bool:
        """Whether the logits after a guessed token are needed, if it comes true."""
        job = self.job
        may_hear = job.hears is not None and guess.kind != "forced"
        return guess.open or may_hear or job.top_logprobs is not None

    def read(self, span: Span, rows: Sequence[Row], sampler: Sampler) -> None:
        """Goes on for as long as the span holds the tokens that are chosen."""
        ahead, self.ahead, start = self.ahead, [], len(self.tokens)
        guessed = [guess.token for guess in ahead]
        best = {length: row.best for length, row in zip(span.rows, rows, strict=True)}
        for length, row in zip(span.rows, rows, strict=True):
            if self.over or length > len(self.tokens):
                break
            if length == len(self.tokens):
                if self.tokens[start:] != guessed[: length - start]:
                    break
                self._advance(row, sampler)
        if ahead and self._drafter and not self.over:
            choices = [best.get(start + count) for count in range(1, len(ahead) + 1)]
            self._drafter.learn(ahead, common_prefix(guessed, self.tokens[start:]), choices)

    def _advance(self, row: Row, sampler: Sampler) -> None:
        job = self.job
        self._prompt_done = self._prompt_done or time.perf_counter()
        scores = None if job.top_logprobs is None else sampler.logprobs(row)
        known = self._known() if scores is not None or self._hearing else []
        row = sampler.adjust(row, job.sampling, self._output)
        chosen = known[0] if known else sampler.choose(row, job.sampling, job.random, job.matcher)
        heeded = job.matcher if job.heeds_rivals and self._ending is None else None
        rival = sampler.rival(row, heeded, chosen) if heeded else None
        if heeded and job.hears and not rival:
            rival = sampler.runner_up(row, heeded)
        if chosen is None or (chosen in self._spelling.vocabulary.ends and not known):
            self._report([], "stuck" if chosen is None else "stop", rival)
            return
        most = self._room if known and scores is None else 1
        new = self._take(known or [chosen], forced=bool(known), most=most)
        self._hearing = False
        if self._ending is None:
            probability = sampler.probability(row, chosen) if job.rated and not known else None
            if rival or job.rated:
                new[0] = new[0]._replace(rival=rival, probability=probability)
            self._hearing = not known and self._room > 0 and self._worth_hearing()
        if scores is not None:
            best = sampler.top(scores, job.top_logprobs).tolist() if job.top_logprobs else []
            others = [(other, float(scores[other])) for other in best]
            new = [
                token._replace(
                    logprob=max(float(scores[token.id]), _IMPOSSIBLE), alternatives=others
                )
                for token in new
            ]
        if self._hearing:
            self._report(new, None)
        else:
            self._extend(new)

    def fail(self, error: Exception) -> None:
        if self._undelivered:
            self._deliver(None)
        self.done = True
        self._send(self.job, error)

    @property
    def _room(self) -> int:
        return self.job.max_tokens - len(self._output)

    def _worth_hearing(self) -> bool:
        hears, matcher = self.job.hears, self.job.matcher
        if not (hears and matcher):
            return False
        forced = matcher.forced()
        return (bool(forced) or matcher.finished()) and hears(self._output, forced)

    def _known(self) -> list[int]:
        """The next tokens, where there is nothing to sample."""
        if self._ending is not None:
            return self._ending
        return self.job.matcher.forced() if self.job.matcher else []

    def _extend(self, new: list[Token]) -> None:
        job, matcher = self.job, self.job.matcher
        # A log-probability needs a row of its own, so nothing is skipped when they are wanted.
        while job.top_logprobs is None and self._room > 0 and (known := self._known()):
            new += self._take(known, forced=True, most=self._room)
        if self._ending == []:
            self._report(new, "closed")
        elif matcher and matcher.finished():
            self._report(new, "stop")
        elif self._room <= 0:
            self._report(
                new, "closed" if job.closer and matcher and matcher.complete() else "length"
            )
        elif new:
            self._report(new, None)

    def _take(self, tokens: list[int], *, forced: bool, most: int) -> list[Token]:
        closer, matcher = self.job.closer, self.job.matcher
        if closer and matcher and self._ending is None:
            self._ending = closer.intervene(matcher, tokens[:most], self._room)
        if self._ending is not None:
            tokens, forced = self._ending, False
            self._ending = tokens[most:]
        tokens = tokens[:most]
        if matcher and tokens:
            matcher.advance(tokens)
        self.tokens += tokens
        self._output += tokens
        return [Token(token, forced) for token in tokens]

    def _report(self, tokens: list[Token], end: End | None, rival: Rival | None = None) -> None:
        self._written += tokens
        self._undelivered += tokens
        if end or len(self._undelivered) >= self.job.stride:
            self._deliver(end, rival)

    def _deliver(self, end: End | None, rival: Rival | None = None) -> None:
        tokens, self._undelivered = self._undelivered, []
        now = time.perf_counter()
        prompt_done = self._prompt_done or now
        progress = Progress(
            cached_tokens=min(self.cached_tokens or 0, len(self.job.prompt)),
            forward_passes=self.forward_passes,
            prompt_ms=(prompt_done - self.job.created) * 1000,
            generation_ms=(now - prompt_done) * 1000,
        )
        self.done = end is not None
        self._send(self.job, Step(self.job, tokens, end, progress, rival))
