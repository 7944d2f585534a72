"""Passes per reply, conversations, admission, warm starts and rounding, on the starter models.

python -m benchmarks.engine passes conversations filling warm rounding
"""

import argparse
import queue
import random
import statistics
import tempfile
import time
from unittest import mock

import numpy as np
from pydantic import BaseModel

import strictcall
from benchmarks import report, workloads
from benchmarks.hybrid import hybrid_granite
from strictcall.engine.job import Job
from strictcall.engine.scheduler import Scheduler
from strictcall.model import runtime_of
from strictcall.models.starter import converted
from strictcall.options.request import Options

_LEASE = (
    "1. The tenant pays the rent on the first day of each month. 2. Either party may end this "
    "agreement by giving ninety days of written notice to the other party at its registered "
    "address. 3. Pets are not allowed.\nCopy the clause about ending the agreement word for word."
)
_RECORDED = (
    "Noted. That order is in the book now, and the warehouse will confirm the day of delivery "
    "as soon as it has checked the stock."
)


class Clause(BaseModel):
    clause: str


def passes():
    rows = []
    for name, path in [
        ("Granite", strictcall.starter_model("granite")),
        ("Hybrid", hybrid_granite()),
    ]:
        objects, clauses = [], []
        for draft in (False, "auto", True):
            with strictcall.Model(path, draft=draft) as model:
                order, clause = (
                    strictcall.Generator(model, it) for it in (workloads.Order, Clause)
                )
                objects.append([order.result(it, temperature=0) for it in workloads.orders(6)])
                clauses.append([clause.result(_LEASE, temperature=0)])
        rows.append([f"{name}, a six-field object", *_pass_cells(objects)])
        rows.append([f"{name}, a clause copied word for word", *_pass_cells(clauses)])
    header = ["Passes per reply", "`draft=False`", '`"auto"`', "`True`", "The same text"]
    return report.table(header, rows)


def _pass_cells(runs):
    means = (statistics.mean(it.timings.forward_passes for it in results) for results in runs)
    same = [len({it.text for it in results}) == 1 for results in zip(*runs, strict=True)]
    return [*(f"{mean:.1f}" for mean in means), f"{sum(same)} of {len(same)}"]


def conversations():
    """The history holds another reply than the model's, as if a template had rewritten it."""
    talks = [[{"role": "system", "content": workloads.SYSTEM}] for _ in range(4)]
    rng = random.Random(0)
    turns = rng.sample(talks * 10, 40)
    evaluated, new, lengths = 0, 0, {}
    with strictcall.Model(hybrid_granite()) as model:
        for messages, (_, message) in zip(turns, workloads.orders(40), strict=True):
            messages.append(message)
            usage = model.create_chat_completion(messages, max_tokens=3, temperature=0)["usage"]
            length = usage["prompt_tokens"]
            if id(messages) in lengths:
                evaluated += length - usage["prompt_tokens_details"]["cached_tokens"]
                new += length - lengths[id(messages)]
            lengths[id(messages)] = length
            # The model would copy a fixed beginning from the turn before.
            reply = f"{rng.randrange(10**6)}: {_RECORDED}"
            messages.append({"role": "assistant", "content": reply})
    return (
        f"Four conversations of ten turns, in random order, add {new:,} tokens to their first "
        f"prompts. The engine evaluates {evaluated:,}, or {evaluated / new:.2f} times as many."
    )


def _complete(model, prompts, count=1, top_logprobs=None):
    """The tokens of each greedy reply."""
    inboxes, sampling = [queue.SimpleQueue() for _ in prompts], Options(temperature=0)
    for prompt, inbox in zip(prompts, inboxes, strict=True):
        job = Job(prompt, count, sampling, np.random.default_rng(0), inbox.put, stride=count + 1)
        job.top_logprobs = top_logprobs
        runtime_of(model)._engine.submit(job)
    return [inbox.get(timeout=600).tokens for inbox in inboxes]


def filling():
    spent, plan = [], Scheduler.plan

    def timed(*arguments, **keywords):
        started = time.thread_time()
        planned = plan(*arguments, **keywords)
        spent.append(time.thread_time() - started)
        return planned

    prefix = list(range(1000, 2000))
    with strictcall.Model(strictcall.starter_model(), n_seq_max=256) as model:
        _complete(model, [prefix])
        with mock.patch.object(Scheduler, "plan", timed):
            _complete(model, [[*prefix, 3000 + number] for number in range(256)], 2)
    return (
        "Admitting and retiring 256 requests that share 1,000 tokens takes "
        f"{sum(spent) * 1000:.0f} ms of the worker's CPU time."
    )


def warm():
    prefix, times = list(range(1000, 3000)), []
    with tempfile.TemporaryDirectory() as folder:
        for question in (7, 8):
            with strictcall.Model(strictcall.starter_model(), cache_dir=folder) as model:
                _complete(model, [[1]])
                started = time.process_time()
                _complete(model, [[*prefix, *[question] * 8]])
                times.append((time.process_time() - started) * 1000)
    return (
        f"A prompt of 2,000 known tokens and 8 new ones takes {times[0]:,.0f} ms of CPU time cold "
        f"and {times[1]:,.0f} ms warm, which is {times[0] / times[1]:.0f} times less."
    )


def rounding():
    exact = {"type_k": 0, "type_v": 0, "flash_attn": False}
    setups = [("Q8_0, the defaults", "Q8_0", {}), ("F32 weights and cache", "F32", exact)]
    rows = []
    for name, quantisation, settings in setups:
        replies = []
        for together in (False, True):
            with strictcall.Model(converted(quantisation), draft=False, **settings) as model:
                texts = (workloads.story(number)[0]["content"] for number in range(15))
                prompts = [model.tokenize(f"{text}\n\nOnce") for text in texts]
                groups = [prompts] if together else [[prompt] for prompt in prompts]
                replies.append([it for group in groups for it in _complete(model, group, 16, 2)])
        moved, gaps = [], []
        for alone, batched in zip(*replies, strict=True):
            for one, other in zip(alone, batched, strict=False):
                if one.id != other.id:
                    gaps.append(one.alternatives[0][1] - one.alternatives[1][1])
                    break
                moved.append(abs(one.logprob - other.logprob))
        gap = f"{max(gaps):.2g}" if gaps else "-"
        rows.append([name, f"{len(gaps)} of 15", f"{max(moved):.2g}", gap])
    header = [
        "Replies that differ",
        "Largest change of a log-probability",
        "Largest lead overturned",
    ]
    return report.table(["", *header], rows)


def main():
    parts = {part.__name__: part for part in (passes, conversations, filling, warm, rounding)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--write", action="store_true", help="rewrite them in docs/performance.md")
    arguments = parser.parse_args()
    for name in arguments.parts if arguments.write else ():
        report.place_of(name)
    for name in arguments.parts:
        report.publish(name if arguments.write else None, parts[name]())


if __name__ == "__main__":
    main()
