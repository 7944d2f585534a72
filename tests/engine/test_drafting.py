import json

import numpy as np
import pytest
from pydantic import BaseModel

from strictcall import ArgumentWarning, GenerationError, Generator, Model, errors
from strictcall.engine.speculative.planner import PassCosts
from strictcall.grammar.filters.base import Filter
from tests.support.fake_context import END, FakeContext
from tests.support.fake_engine import VOCABULARY, Request, run_together, running
from tests.support.shop import Order
from tests.support.tiny import write_tiny_model

SIZES = [1, 2, 8, 16, 32, 64, 128, 256, 512]
GPU_MS = [4.3, 4.3, 4.4, 5.0, 9.2, 11.8, 16.7, 26.4, 41.9]
CPU_MS = [8, 17, 30, 45, 70, 115, 220, 440, 880]
REPLY = b'{"quantity": 412, "product": "kettles", "city": "Lisbon"}'
SCHEMA = Order.model_json_schema()
PROMPT = b"Send 412 kettles to Lisbon.\n"


def copying(tokens):
    written, logits = bytes(tokens[len(PROMPT) :]), np.zeros(END + 1, np.float32)
    logits[[*REPLY, END][len(written)] if REPLY.startswith(written) else ord('"')] = 30
    return logits


def on_a_device(milliseconds, monkeypatch, requests, **pace):
    """The context, after the requests have run one at a time on a device of known costs."""
    context = FakeContext(model=copying)
    with running(context, **pace) as worker:
        for size, ms in [*zip(SIZES, milliseconds, strict=True)] * 2:
            worker._costs.record(size, ms / 1000)
        monkeypatch.setattr(worker._costs, "record", lambda *_: None)
        for request in requests:
            assert run_together(worker, [request])[0].text == REPLY
    return context


def test_auto_drafts_where_a_few_more_tokens_are_nearly_free(monkeypatch):
    def passes(milliseconds, draft, **pace):
        request = Request(PROMPT, 99, schema=SCHEMA)
        return len(on_a_device(milliseconds, monkeypatch, [request], draft=draft, **pace).passes)

    assert passes(CPU_MS, "auto") == passes(GPU_MS, False)
    assert passes(GPU_MS, "auto", row_weight=10) == passes(GPU_MS, False)
    assert passes(CPU_MS, True) <= passes(GPU_MS, "auto") < passes(GPU_MS, False) / 2


def test_small_passes_on_a_gpu_get_one_shape_unless_they_have_one(monkeypatch):
    def shapes(request):
        context = on_a_device(GPU_MS, monkeypatch, [request], overlaps=True)
        return [(len(span.tokens), len(span.rows)) for (span,) in context.passes[1:]]

    assert set(shapes(Request(PROMPT, 99))) == {(1, 1)}
    assert set(shapes(Request(PROMPT, 99, schema=SCHEMA))) == {(1, 1), (16, 16)}


def test_a_grammar_that_fails_on_a_wrong_guess_does_not_fail_the_request():
    class FailsOnX(Filter):
        def advance(self, tokens):
            if ord("x") in tokens:
                raise GenerationError("The grammar failed.")
            super().advance(tokens)

    request = Request(PROMPT, 99, schema=SCHEMA)
    request.job.matcher = FailsOnX(request.job.matcher, VOCABULARY)
    with running(FakeContext(model=copying), draft=True) as worker:
        assert run_together(worker, [request])[0].text == REPLY


def test_a_slow_pass_now_and_then_does_not_change_the_costs():
    costs = PassCosts()
    for seconds in (0.5, 0.004, 0.09, 0.004):
        costs.record(1, seconds)
        assert not costs.known or costs.seconds(1) == 0.004
        costs.record(128, 4 * seconds)
    assert (costs.seconds(128), costs.seconds(256)) == (0.016, 0.032)
    assert 0.004 < costs.seconds(9) == costs.seconds(16) < 0.016


def test_granite_extracts_six_fields_in_a_few_passes(granite_path):
    class Booking(BaseModel):
        guest: str
        hotel: str
        nights: int
        city: str
        month: str
        breakfast: bool

    text = "Book 3 nights at the Grand Palace in Oslo for Maria Keller in March, with breakfast."
    with Model(granite_path, draft=True) as model:
        result = Generator(model, Booking).result(text, temperature=0)
    values = ["Maria Keller", "Grand Palace", 3, "Oslo", "March", True]
    assert list(json.loads(result.text).values()) == values
    assert result.timings.forward_passes <= 8


def test_a_rewind_and_a_conflict_come_out_the_same_with_drafts(script, starter_path):
    class Stock(BaseModel):
        products: set[str]
        count: int

    script.say(
        (
            '{"products": ["kettles", "kettles"], "count": 2.5}',
            '{"products": ["kettles", "lamps"], "count": 2.5}',
        )
    )
    results = []
    for draft in (False, True):
        with Model(starter_path, draft=draft) as model:
            generate = Generator(model, Stock)
            results.append(generate.result("2.5 kettles or lamps", on_conflict="allow", seed=1))
    plain, drafted = results
    assert (drafted.text, drafted.conflicts) == (plain.text, plain.conflicts)
    assert "/count" in [conflict.path for conflict in plain.conflicts]
    assert drafted.timings.forward_passes < plain.timings.forward_passes


def test_a_model_that_cannot_take_a_guess_back_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(ArgumentWarning, match="draft=True has no effect"):
        model = Model(write_tiny_model(tmp_path / "model.gguf", "recurrent"), draft=True)
    with model:
        assert Generator(model, bool)("Yes?") in (True, False)
