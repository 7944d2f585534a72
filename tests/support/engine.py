"""Drives an engine with tokens, and looks at what it is doing."""

import queue
import time

import numpy as np

from strictcall.engine.job import Job
from strictcall.options.request import Options


def endless(model):
    """Options under which a model never stops by itself."""
    return {"logit_bias": dict.fromkeys(model._runtime._engine.vocabulary.ends, -1e9)}


class Submitted:
    """A greedy job that never stops early and records the five best logprobs of each step."""

    def __init__(self, model, prompt, count, matcher=None):
        self._steps = queue.SimpleQueue()
        self.prompt = list(prompt)
        sampling = Options(temperature=0, **endless(model))
        random = np.random.default_rng(0)
        self.job = Job(self.prompt, count, sampling, random, self._steps.put, matcher, 5)
        model._runtime._engine.submit(self.job)

    def wait(self):
        tokens = []
        while True:
            step = self._steps.get(timeout=60)
            if isinstance(step, Exception):
                raise step
            tokens += step.tokens
            if step.end:
                break
        self.output = [token.id for token in tokens]
        self.scores = [[score for _, score in token.alternatives] for token in tokens]
        self.progress = step.progress
        return self


def record_passes(model, monkeypatch):
    """A list that gains the spans of each forward pass that succeeds."""
    context, passes = model._runtime._engine._worker._context, []
    decode = context.decode

    def recording(spans):
        if done := decode(spans):
            passes.append(list(spans))
        return done

    monkeypatch.setattr(context, "decode", recording)
    return passes


def wait_until_idle(model):
    deadline = time.monotonic() + 60
    while model._runtime._engine._worker._scheduler.runs:
        assert time.monotonic() < deadline, "the engine is still working"
        time.sleep(0.01)
