import json
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel

from strictcall import ArgumentWarning, GenerationError, Generator, Model, errors
from strictcall.engine import worker as worker_module
from strictcall.engine.job import Checks
from strictcall.engine.speculative.costs import CostModel, PassCosts
from strictcall.grammar.filters.base import Filter
from tests.support.fake_context import END, FakeContext
from tests.support.fake_engine import VOCABULARY, Request, run_together, running
from tests.support.shop import Order

SIZES = [1, 2, 8, 16, 32, 64, 128, 256, 512]
GPU_MS = [4.3, 4.3, 4.4, 5.0, 9.2, 11.8, 16.7, 26.4, 41.9]
# The milliseconds of a pass by its tokens, and what the engine expects.
GPU = (lambda tokens: np.interp(tokens, SIZES, GPU_MS), CostModel(7 * 10**9, on_gpu=True))
CPU = (lambda it: 35 + it // 16 * 375 + it % 16 // 4 * 150 + it % 4 * 40, CostModel(2 * 10**9))
REPLY = b'{"quantity": 412, "product": "kettles", "city": "Lisbon"}'
SCHEMA = Order.model_json_schema()
PROMPT = b"Send 412 kettles to Lisbon.\n"


def copying(tokens):
    written, logits = bytes(tokens[len(PROMPT) :]), np.zeros(END + 1, np.float32)
    logits[[*REPLY, END][len(written)] if REPLY.startswith(written) else ord('"')] = 30
    return logits


@pytest.fixture
def untimed_passes():
    """These tests give the worker a clock of their own."""


def on_a_device(device, monkeypatch, requests, kind="plain", model=copying, **pace):
    """The spans of each pass of the last request, and their seconds. Requests run one by one."""
    context, (milliseconds, costs) = FakeContext(kind, model=model), device

    def seconds(passes):
        return sum(milliseconds(sum(len(it.tokens) for it in spans)) for spans in passes) / 1000

    clock = SimpleNamespace(perf_counter=lambda: seconds(context.passes))
    monkeypatch.setattr(worker_module, "time", clock)
    with running(context, costs=costs, **pace) as worker:
        for request in requests:
            context.passes.clear()
            assert run_together(worker, [request])[0].text == REPLY
    return [span for (span,) in context.passes], seconds(context.passes)


def orders(count=6):
    return [Request(PROMPT, 99, schema=SCHEMA, checks=Checks(closing=b"")) for _ in range(count)]


@pytest.mark.parametrize("kind", ["plain", "window", "recurrent"])
@pytest.mark.parametrize(("device", "share"), [(GPU, 0.5), (CPU, 0.85)])
def test_auto_takes_half_the_passes_and_less_time(device, share, kind, monkeypatch):
    (plain, before), (drafted, after) = (
        on_a_device(device, monkeypatch, orders(), kind, draft=draft) for draft in (False, "auto")
    )
    assert len(drafted) <= len(plain) / 2
    assert after < share * before


def test_auto_finds_out_that_a_device_gains_nothing_from_larger_passes(monkeypatch):
    linear = (lambda tokens: 10 * tokens, GPU[1])
    (_, plain), (_, auto), (_, always) = (
        on_a_device(linear, monkeypatch, orders(), draft=it) for it in (False, "auto", True)
    )
    assert auto < 1.1 * plain < always


def test_auto_gives_up_a_kind_of_guess_that_keeps_failing(monkeypatch):
    prompt = b"Send 4137 kettledrums to Lisboa."[: len(PROMPT)]

    def evaluated(count):
        requests = [Request(prompt, 99, schema=SCHEMA) for _ in range(count)]
        spans, _ = on_a_device(CPU, monkeypatch, requests, draft="auto")
        return sum(len(span.tokens) for span in spans if span.position >= len(prompt) + 16)

    assert evaluated(30) < evaluated(1)


def test_a_cpu_s_passes_are_filled_to_whole_tiles(monkeypatch):
    def first_pass(draft):
        spans, _ = on_a_device(CPU, monkeypatch, [Request(PROMPT, 99)], draft=draft)
        return len(spans[0].tokens)

    assert (first_pass(False), first_pass("auto")) == (28, 32)


def test_small_passes_on_a_gpu_get_one_shape_unless_they_have_one(monkeypatch):
    def shapes(request):
        spans, _ = on_a_device(GPU, monkeypatch, [request], overlaps=True)
        return [(len(span.tokens), len(span.rows)) for span in spans[1:]]

    assert set(shapes(Request(PROMPT, 99))) == {(1, 1)}
    assert set(shapes(Request(PROMPT, 99, schema=SCHEMA))) == {(1, 1), (16, 16)}


@pytest.mark.parametrize("kind", ["plain", "recurrent"])
def test_a_probe_drafts_from_what_its_request_wrote_before(kind):
    with running(FakeContext(kind, model=copying), draft=True) as worker:
        (first,) = run_together(worker, orders(1))
        probe = Request(PROMPT, 99, kept=list(REPLY[:38]), earlier=[first.job.output])
        assert run_together(worker, [probe])[0].text == REPLY[38:]
    assert probe.last.progress.forward_passes <= 6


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
    costs = PassCosts(CPU[1])
    for seconds in (0.5, 0.004, 0.004, 0.09, 0.004):
        costs.record(1, 1, seconds)
    assert 0.004 <= costs.seconds(1, 1) < 0.006
    assert costs.seconds(1, 1) < costs.seconds(16, 1) < costs.seconds(15, 1)


def test_a_busy_spell_does_not_make_the_sizes_that_it_met_look_dear():
    costs = PassCosts(CPU[1])
    for tokens, seconds in [(16, 0.05), (1, 0.01)] * 8 + [(16, 0.1)] * 8:
        costs.record(tokens, 1, seconds)
    assert costs.seconds(16, 1) < 6 * costs.seconds(1, 1)


def test_a_size_that_was_timed_in_a_busy_moment_gets_another_chance():
    costs = PassCosts(CPU[1])
    for tokens, seconds in [(16, 9), (1, 0.01)] * 3:
        costs.record(tokens, 1, seconds)
    assert costs.seconds(16, 1) == pytest.approx(9)
    for _ in range(300):
        costs.record(1, 1, 0.01)
    assert costs.seconds(16, 1) < 0.16


def test_granite_extracts_six_fields_in_a_few_passes(granite, monkeypatch):
    class Booking(BaseModel):
        guest: str
        hotel: str
        nights: int
        city: str
        month: str
        breakfast: bool

    monkeypatch.setattr(granite._runtime._engine._worker._costs, "record", lambda *_: None)
    text = "Book 3 nights at the Grand Palace in Oslo for Maria Keller in March, with breakfast."
    result = Generator(granite, Booking).result(text, temperature=0)
    values = ["Maria Keller", "Grand Palace", 3, "Oslo", "March", True]
    assert list(json.loads(result.text).values()) == values
    assert result.timings.forward_passes <= 10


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


def test_a_model_that_cannot_take_a_guess_back_says_so(tiny_path, monkeypatch):
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(ArgumentWarning, match="draft=True has no effect"):
        model = Model(tiny_path, attention_type=1, draft=True)
    with model:
        assert Generator(model, bool)("Yes?", on_conflict="allow") in (True, False)
