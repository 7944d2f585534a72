"""What a model whose state cannot be trimmed has to evaluate again."""

import random
from pathlib import Path

import pytest

from strictcall import Model
from strictcall.engine.job import Checks
from strictcall.engine.native import memory
from strictcall.engine.native.library import bindings
from strictcall.engine.placement import hardware
from strictcall.options.loading import Settings
from tests.support.engine import record_passes
from tests.support.fake_context import FakeContext
from tests.support.fake_engine import Request, run_together, running
from tests.support.shop import user
from tests.support.tiny import write_tiny_model

STATE = 100_000
SYSTEM = [7] * 380
recent_release = pytest.mark.skipif(
    not hasattr(bindings(), "llama_state_seq_get_data_ext"), reason="it has no checkpoints"
)


def recurrent(**sizes):
    context = FakeContext("recurrent", **sizes)
    context.padding = STATE
    return context


def evaluated(worker, prompt, count=3, **fields):
    (request,) = run_together(worker, [Request(prompt, count, **fields)])
    return len(prompt) - request.last.progress.cached_tokens


@pytest.mark.parametrize("order", ["a" * 5, "ab" * 5, "abcd" * 5, "abcdaabdccbadddacb"])
def test_each_turn_is_evaluated_alone_though_memory_has_room_for_one_checkpoint(order):
    prompts, rng = {}, random.Random(0)
    with running(recurrent(sequences=4), checkpoint_bytes=STATE) as worker:
        for name in order:
            known = name in prompts
            # The template ends the last prompt in another way, and drops the reply.
            before = prompts[name][:-2] if known else SYSTEM
            prompts[name] = [*before, ord(name), *rng.choices(range(97, 123), k=294)]
            count = evaluated(worker, prompts[name])
            assert count == 301 or not known


def test_checkpoints_of_finished_requests_do_not_evict_the_shared_prefix():
    with running(recurrent(sequences=16), checkpoint_bytes=STATE) as worker:
        requests = [Request([*[7] * 200, *[it] * 30], 3) for it in range(10, 50)]
        for start in range(0, 40, 8):
            run_together(worker, requests[start : start + 8])
    assert [it.last.progress.cached_tokens for it in requests[2:]] == [200] * 38


@pytest.mark.parametrize(("room", "kept"), [(1, 6), (9.5, 9), (99, 12)])
def test_checkpoints_take_the_memory_that_they_are_given(room, kept):
    with running(recurrent(sequences=16), checkpoint_bytes=int(room * STATE)) as worker:
        for name in range(12):
            evaluated(worker, [name] * 50)
        again = [evaluated(worker, [name] * 50) for name in reversed(range(12))]
    assert again[:kept] == [8] * kept
    assert set(again[kept:]) <= {50}


def test_the_memory_that_is_available_stays_within_the_cgroup_s_limit(monkeypatch):
    files = {"/proc/meminfo": "MemFree: 1 kB\nMemAvailable: 8 kB"}
    monkeypatch.setattr(hardware, "_read", lambda path: files.get(path, ""))
    assert hardware.available_memory() == 8192
    files["/sys/fs/cgroup/memory.max"] = "5000"
    assert hardware.available_memory() == 5000
    files.clear()
    assert hardware.available_memory() is None


def test_a_backtrack_in_a_long_reply_evaluates_little_of_it():
    context = FakeContext("recurrent")
    with running(context) as worker:
        (first,) = run_together(worker, [Request(SYSTEM, 500, checks=Checks())])
        before = len(context.passes)
        (second,) = run_together(worker, [Request(SYSTEM, 470, kept=list(first.text[:460]))])
    assert second.text == first.text[460:470]
    assert sum(len(span.tokens) for (span,) in context.passes[before:]) <= 64 + 10


@recent_release
@pytest.mark.parametrize("kind", ["hybrid", "window"])
def test_four_interleaved_conversations_evaluate_little_but_their_new_tokens(
    kind, tmp_path, monkeypatch
):
    system = {"role": "system", "content": "Be brief. " * 10}
    conversations = [[system] for _ in range(4)]
    turns = random.Random(0).sample(conversations * 10, 40)
    sizes = {}
    with Model(write_tiny_model(tmp_path / "model.gguf", kind), n_threads=1) as model:
        passes = record_passes(model, monkeypatch)
        for number, messages in enumerate(turns):
            messages += user(f"{number}: what has become of the kettles that I ordered?")
            usage = model.create_chat_completion(messages, max_tokens=2, seed=1)["usage"]
            sizes[id(messages)] = usage["prompt_tokens"]
            messages.append({"role": "assistant", "content": "They are on their way."})
    count = sum(len(span.tokens) for spans in passes for span in spans)
    assert count <= 1.2 * sum(sizes.values())


@recent_release
@pytest.mark.skipif(not memory._can_ask(), reason="it does not tell its sizes")
def test_a_window_s_layers_have_only_the_cells_that_they_need(tmp_path):
    metadata = {"gemma3.attention.sliding_window": 1024}
    path = Path(write_tiny_model(tmp_path / "model.gguf", "window", metadata=metadata))

    def cache(**given):
        needs = memory.estimate_memory(path, Settings(n_ctx=131072, **given))
        return sum(layer.cache for layer in needs.layers)

    assert cache() == pytest.approx(55_176_072, rel=1e-3)
    assert cache(swa_full=True) == pytest.approx(201_326_592, rel=1e-3)
