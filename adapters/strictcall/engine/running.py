"""A job while the engine works on it: its tokens so far, and the choice of the next."""

import itertools
import time
from collections.abc import Callable, Sequence

from strictcall.engine.cache.prefixes import common_prefix
from strictcall.engine.context import Span
from strictcall.engine.job import End, Job, MaskedToken, Progress, Step, Token
from strictcall.engine.sampling import Row, Sampler
from strictcall.engine.speculative.drafting import Acceptance, Drafter, DraftToken, Place, Spelling
from strictcall.errors import GenerationError

# OpenAI's log-probability for a token that cannot occur.
_IMPOSSIBLE = -9999.0

Send = Callable[[Job, Step | Exception], None]


class RunningJob:
    def __init__(self, job: Job, spelling: Spelling, acceptance: Acceptance, send: Send) -> None:
        self.job = job
        self.tokens: list[int] = []
        self.begun = False
        self.done = False
        self.cached_tokens: int | None = None
        self.forward_passes = 0
        # Lengths of its prompt at which the state goes to disk.
        self.saves: list[int] = []
        # What its span in the coming pass holds beyond `tokens`.
        self.ahead: list[DraftToken] = []
        self._output = job.output
        self._written: list[Token] = []
        self._undelivered: list[Token] = []
        self._spelling = spelling
        self._acceptance = acceptance
        self._send = send
        self._drafter: Drafter | None = None
        # What is left to write of the closer's ending, once it has taken over.
        self._ending: list[int] | None = None
        # Forced tokens that wait for their rows, which tell what the model would have written.
        self._unchecked: list[int] = []
        # Whether the output is whole after them, and its end needs no check.
        self._ends_unchecked = False
        self._prompt_done: float | None = None
        self._scores: list[float] = []
        # The index of the continuation that `tokens` ends with, once `kept` has been scored.
        self._scoring = -1

    @property
    def generating(self) -> bool:
        return self._prompt_done is not None

    @property
    def over(self) -> bool:
        return self.done or self.job.cancelled

    @property
    def is_guessing(self) -> bool:
        """Whether what is `ahead` may not come true. The closer can overrule the grammar."""
        return any(self.job.closer or guess.kind != "forced" for guess in self.ahead)

    def begin(self) -> None:
        """Takes what the grammar forces at the start, so that it is evaluated with the prompt."""
        job, self.begun = self.job, True
        self.tokens, self._output[:] = job.prompt + job.kept, job.kept
        self._written = [Token(token) for token in job.kept]
        self._extend([])

    def waiting_tokens(self, *, can_undo: bool) -> list[DraftToken]:
        """The forced tokens that wait for their rows. They can all share one pass."""
        if self.job.candidates:
            return [DraftToken(token, "forced", 1, Place(), True) for token in self._descent()]
        # Only the closer can keep them from coming true.
        if self.job.closer and not can_undo:
            return []
        tokens = self._unchecked[:-1] if self._ends_unchecked else self._unchecked
        tokens = tokens[: self._room - 1]
        last = len(tokens) - 1
        return [
            DraftToken(token, "forced", 1, Place(), at == last) for at, token in enumerate(tokens)
        ]

    def draft(self, most: int, least: float) -> list[DraftToken]:
        """Up to `most` tokens that may come next, each with a chance of at least `least`."""
        if self._ending is not None or self.job.candidates:
            return []
        self._drafter = self._drafter or Drafter(self._spelling, self._acceptance, self.job)
        self._drafter.follow(self._written)
        guesses = self._drafter.guesses(self.job.matcher, least)
        try:
            return list(itertools.islice(guesses, max(0, min(most, self._room - 1))))
        except GenerationError:
            # The grammar may fail on a path that the reply never takes.
            return []

    def needs_row(self, guess: DraftToken) -> bool:
        """Whether the logits after a guessed token are needed, if it comes true."""
        checks = self.job.checks
        if guess.final:
            return checks is not None and checks.closing is None
        return guess.open or checks is not None or self.job.top_logprobs is not None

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
        if job.candidates:
            self._score(sampler.adjust(row, job.sampling, self._output), sampler)
            return
        scores = None if job.top_logprobs is None else sampler.logprobs(row)
        known = self._unchecked or (self._known() if scores is not None else [])
        row = sampler.adjust(row, job.sampling, self._output)
        chosen = known[0] if known else sampler.choose(row, job.sampling, job.random, job.matcher)
        masked = None
        if job.checks and job.matcher and self._ending is None:
            masked = sampler.displaced(row, known[0]) if known else sampler.masked(row, job.matcher)
        if chosen is None or (chosen in self._spelling.vocabulary.ends and not known):
            self._report([], "stuck" if chosen is None else "stop", masked)
            return
        new = self._take(known or [chosen], forced=bool(known), most=1)
        self._unchecked = self._unchecked[1:] if self._ending is None else []
        if self._ending is None and (masked or job.with_confidence):
            probability = (
                sampler.probability(row, chosen) if job.with_confidence and not known else None
            )
            new[0] = new[0]._replace(masked=masked, probability=probability)
        if scores is not None:
            best = sampler.top(scores, job.top_logprobs).tolist() if job.top_logprobs else []
            others = [(other, float(scores[other])) for other in best]
            new = [
                token._replace(
                    logprob=max(float(scores[token.id]), _IMPOSSIBLE), alternatives=others
                )
                for token in new
            ]
        self._extend(new)

    def _score(self, row: Row, sampler: Sampler) -> None:
        job = self.job
        asked = job if self._scoring < 0 else job.continuations[self._scoring]
        self._scores += sampler.scores(row, asked.candidates)
        self._scoring += 1
        if self._scoring < len(job.continuations):
            self.tokens[job.stem :] = job.continuations[self._scoring].tokens
        else:
            self._deliver("stop", scores=self._scores)

    def _descent(self) -> list[int]:
        """The last tokens of the coming continuations, as long as each extends the one before."""
        # The stem ends a pass of its own, so that a recurrent state can be saved there.
        coming = self.job.continuations[self._scoring :] if self._scoring >= 0 else ()
        pairs = itertools.pairwise(it.tokens for it in coming)
        extending = itertools.takewhile(lambda pair: pair[0] == pair[1][:-1], pairs)
        return [longer[-1] for _, longer in extending]

    def fail(self, error: Exception) -> None:
        if self._undelivered:
            self._deliver(None)
        self.done = True
        self._send(self.job, error)

    @property
    def _room(self) -> int:
        return self.job.max_tokens - len(self._output)

    def _awaits_check(self) -> bool:
        """Whether the next forced token, or the forced end, waits for the model's own choice."""
        checks, matcher = self.job.checks, self.job.matcher
        if not (checks and matcher) or self._ending is not None or self._room <= 0:
            return False
        if self._unchecked:
            return True
        if len(self._output) < checks.dictated:
            return False
        tokens, ahead = matcher.forced()[: self._room], matcher
        if tokens:
            ahead = matcher.copy()
            ahead.advance(tokens)
            while len(tokens) < self._room and (more := ahead.forced()[: self._room]):
                ahead.advance(more)
                tokens = tokens + more
        self._ends_unchecked = False
        if not ahead.finished():
            self._unchecked = tokens
            return bool(tokens)
        if checks.closing is not None:
            if checks.closing.endswith(self._spelling.vocabulary.spell(tokens).rstrip()):
                return False
            self._ends_unchecked = True
        self._unchecked = tokens
        return True

    def _known(self) -> list[int]:
        """The next tokens, where there is nothing to sample."""
        if self._ending is not None:
            return self._ending
        return self.job.matcher.forced() if self.job.matcher else []

    def _extend(self, new: list[Token]) -> None:
        job, matcher = self.job, self.job.matcher
        waits = self._awaits_check()
        # A log-probability needs a row of its own, so nothing is skipped when they are wanted.
        while not waits and job.top_logprobs is None and self._room > 0:
            if not (known := self._known()):
                break
            dictated = job.checks.dictated - len(self._output) if job.checks else 0
            most = min(dictated, self._room) if dictated > 0 else self._room
            new += self._take(known, forced=True, most=most)
            waits = self._awaits_check()
        if self._ending == []:
            self._report(new, "closed")
        elif matcher and matcher.finished() and not waits:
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

    def _report(
        self, tokens: list[Token], end: End | None, masked: MaskedToken | None = None
    ) -> None:
        self._written += tokens
        self._undelivered += tokens
        # What follows a masked token may have to be taken back.
        urgent = any(token.masked and not token.masked.runner_up for token in tokens)
        if end or urgent or len(self._undelivered) >= self.job.stride:
            self._deliver(end, masked)

    def _deliver(
        self, end: End | None, masked: MaskedToken | None = None, scores: Sequence[float] = ()
    ) -> None:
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
        self._send(self.job, Step(self.job, tokens, end, progress, masked, scores))
