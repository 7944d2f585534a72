"""Runs the real worker on a fake context, in an order that does not depend on timing."""

import contextlib
import functools
import json
import threading
import time

import numpy as np

from strictcall.engine.job import Job
from strictcall.engine.scheduler import SchedulerConfig
from strictcall.engine.worker import Worker
from strictcall.grammar.backends.compiler import Compiler
from strictcall.options.request import Options
from strictcall.schema import Schema
from tests.support.fake_context import byte_vocabulary

VOCABULARY = byte_vocabulary()
_COMPILER = Compiler(VOCABULARY)


def matcher_for(schema):
    return _COMPILER.matcher(
        repr(schema), lambda: Schema(json.dumps(schema), closed=True).rule(), "llguidance"
    )


class Request:
    def __init__(self, prompt, count, *, schema=None, temperature=0, seed=0, **fields):
        self.steps = []
        self.ended = threading.Event()
        sampling, random = Options(temperature=temperature), np.random.default_rng(seed)
        matcher = schema and matcher_for(schema)
        self.job = Job(list(prompt), count, sampling, random, self._receive, matcher, **fields)

    def _receive(self, step):
        self.steps.append(step)
        if isinstance(step, Exception) or step.end:
            self.ended.set()

    @functools.cached_property
    def last(self):
        assert self.ended.wait(60)
        if isinstance(self.steps[-1], Exception):
            raise self.steps[-1]
        return self.steps[-1]

    @property
    def tokens(self):
        return [token for step in self.last and self.steps for token in step.tokens]

    @property
    def text(self):
        return bytes(token.id for token in self.tokens)

    @property
    def outcome(self):
        return self.tokens, self.last.end, self.last.masked


@contextlib.contextmanager
def running(context, store=None, **pace):
    worker = Worker(
        context, VOCABULARY, SchedulerConfig(**{"chunk": 128, "draft": False, **pace}), store
    )
    try:
        yield worker
    finally:
        worker.stop()


def run_together(worker, requests):
    """Submits them from the worker's own thread, so that it sees all at once, and waits."""

    def submit(_):
        for request in requests:
            worker.submit(request.job)
        submitted.set()

    submitted, starter = threading.Event(), Request([0], 0)
    starter.job.deliver = submit
    worker.submit(starter.job)
    assert submitted.wait(60)
    deadline = time.monotonic() + 60
    while not all(it.ended.is_set() or it.job.cancelled for it in requests):
        assert time.monotonic() < deadline, "a request never ended"
        time.sleep(0.002)
    return requests
