"""The `Reply` that an attempt comes to, or the error that it ends in."""

import dataclasses
from collections.abc import Sequence

from strictcall.engine.job import End, Progress
from strictcall.errors import GenerationError, RepetitionError, TruncatedError
from strictcall.messages import (
    CallEnd,
    FinishReason,
    Logprob,
    ReasoningDelta,
    Reply,
    TextDelta,
    Timings,
    Usage,
)
from strictcall.turn import cutoff, repetition
from strictcall.turn.attempt import Attempt
from strictcall.turn.confidence import confidences


def conclude(attempt: Attempt, end: End, work: Sequence[Progress]) -> Reply:
    request, buffer = attempt.plan.request, attempt.buffer
    called, in_call = any(buffer.events(CallEnd)), buffer.reader.in_call
    if end == "length":
        reply = so_far(attempt, "length", work)
        if cutoff.is_error(request, reply.text, called=called, in_call=in_call):
            raise _truncated(attempt, reply)
        return reply
    if in_call or (request.must_call and not called):
        raise GenerationError("The reply ended before its tool call was whole.")
    if end == "closed" and not (called or request.output):
        return so_far(attempt, "length", work)
    reply = so_far(attempt, "tool_calls" if called else "stop", work)
    rated = request.rated and not called
    bent = {conflict.path for conflict in reply.conflicts}
    return dataclasses.replace(
        reply,
        value=None if called else buffer.value,
        shortened=end == "closed",
        confidences=confidences(buffer, attempt.detector.refusals.own_tokens, bent)
        if rated
        else None,
    )


def so_far(attempt: Attempt, finish_reason: FinishReason, work: Sequence[Progress]) -> Reply:
    plan, buffer = attempt.plan, attempt.buffer
    first, *later = work
    raw = plan.vocabulary.spell(token.id for token in buffer.tokens)[len(plan.echo) :]
    reasoning = {at for at, event in buffer.entries if isinstance(event, ReasoningDelta)}
    return Reply(
        text="".join(event.text for event in buffer.events(TextDelta)),
        reasoning="".join(event.text for event in buffer.events(ReasoningDelta)),
        tool_calls=tuple(attempt.identified(end).call for end in buffer.events(CallEnd)),
        finish_reason=finish_reason,
        usage=Usage(
            prompt_tokens=plan.prompt_tokens,
            completion_tokens=max(0, len(buffer.tokens) - plan.echo_tokens),
            cached_tokens=first.cached_tokens,
            reasoning_tokens=len(reasoning),
        ),
        timings=Timings(
            forward_passes=sum(job.forward_passes for job in work),
            forced_tokens=sum(token.forced for token in buffer.tokens),
            prompt_ms=first.prompt_ms,
            generation_ms=sum(job.generation_ms for job in work)
            + sum(job.prompt_ms for job in later),
        ),
        raw_text=raw.decode(errors="replace"),
        logprobs=tuple(buffer.events(Logprob)) if plan.request.options.scored else None,
        shown_tools=plan.request.shown_tools,
        stop=buffer.reader.stop,
        conflicts=tuple(finding.conflict for finding in attempt.detector.findings()),
    )


def joined(shown: Sequence[object], first: Reply, second: Reply) -> Reply:
    """The second reply to a request, after the events of the first that were `shown`."""

    def text(kind: type[TextDelta | ReasoningDelta]) -> str:
        return "".join(event.text for event in shown if isinstance(event, kind))

    scored = tuple(event for event in shown if isinstance(event, Logprob))
    completion = first.usage.completion_tokens + second.usage.completion_tokens
    return dataclasses.replace(
        second,
        text=text(TextDelta) + second.text,
        reasoning=text(ReasoningDelta) + second.reasoning,
        logprobs=None if second.logprobs is None else scored + second.logprobs,
        usage=dataclasses.replace(second.usage, completion_tokens=completion),
        conflicts=first.conflicts + second.conflicts,
    )


def _truncated(attempt: Attempt, reply: Reply) -> TruncatedError:
    plan = attempt.plan
    asked, size = plan.request.options.max_tokens, plan.engine.context_size
    cause = (
        f"max_tokens={asked}. Raise max_tokens"
        if asked == plan.max_tokens
        else f"the end of the context (n_ctx={size}), which bounds max_tokens. Raise n_ctx"
    )
    message = f"The reply was cut off after {reply.usage.completion_tokens} tokens by {cause}."
    if loop := repetition.cause_of_cutoff(plan, attempt.buffer):
        return RepetitionError(f"{message} {loop}", reply)
    return TruncatedError(message, reply)
