import random

import pytest

import strictcall
from strictcall import Generator, Model
from strictcall.grammar.filters.base import FreeText
from tests.support.engine import Submitted, endless, record_passes, wait_until_idle


def tokens(count, seed):
    return random.Random(seed).choices(range(3, 259), k=count)


def test_requests_share_passes_and_one_copy_of_their_prefix(tiny_path, monkeypatch):
    # On a GPU, passes may be padded.
    with Model(tiny_path, n_gpu_layers=0, draft=False) as model:
        passes = record_passes(model, monkeypatch)
        jobs = [Submitted(model, [*tokens(600, 0), number], 200) for number in range(3, 11)]
        cached = sorted(job.wait().progress.cached_tokens for job in jobs)
    assert cached == [0, *[600] * 7]
    assert max(map(len, passes)) == 8
    assert sum(len(span.tokens) for spans in passes for span in spans) == 600 + 8 * 200


def test_a_stream_gets_a_token_from_every_pass_of_a_long_prompt(tiny_path, monkeypatch):
    with Model(tiny_path, n_gpu_layers=0, draft=False) as model:
        passes = record_passes(model, monkeypatch)
        stream = Submitted(model, tokens(5, 0), 5000)
        Submitted(model, tokens(2000, 1), 1).wait()
        stream.job.cancelled = True
    chunked = [spans for spans in passes if len(spans[-1].tokens) > 5]
    assert len(chunked) > 10
    assert all(len(spans) == 2 for spans in chunked)


def test_a_full_cache_makes_requests_wait_and_changes_no_reply(tiny_path):
    with Model(tiny_path, n_ctx=256, type_k=0, type_v=0, flash_attn=False) as model:
        prompts = [tokens(20 + seed, seed) for seed in range(20)]
        alone = [
            Submitted(model, prompt, 256 - len(prompt)).wait().output for prompt in prompts[:3]
        ]
        jobs = [Submitted(model, prompt, 256 - len(prompt)) for prompt in prompts]
        assert [len(job.prompt + job.wait().output) for job in jobs] == [256] * 20
        assert [job.output for job in jobs[:3]] == alone


def test_requests_without_max_tokens_batch(tiny_path, monkeypatch):
    with Model(tiny_path, n_ctx=1024) as model:
        passes = record_passes(model, monkeypatch)
        Generator(model, strictcall.Regex("[a-z]{40}")).batch([f"{number}" for number in range(8)])
        assert max(map(len, passes)) == 8


def test_a_failing_mask_fails_that_request_alone(tiny):
    class Breaks(FreeText):
        uses = 0

        def allows(self, token):
            self.uses += 1
            if self.uses == 3:
                raise ZeroDivisionError("third use")
            return True

    healthy = Submitted(tiny, tokens(10, 0), 300)
    with pytest.raises(strictcall.GenerationError, match="ZeroDivisionError: third use"):
        Submitted(tiny, tokens(10, 1), 50, Breaks(tiny._runtime._engine.vocabulary)).wait()
    assert len(healthy.wait().output) == 300


def test_a_failed_pass_fails_its_requests_and_leaves_no_state(tiny, monkeypatch):
    expected = Submitted(tiny, tokens(30, 0), 5).wait().output
    with monkeypatch.context() as patch:
        patch.setattr("llama_cpp.llama_decode", lambda *_: -3)
        with pytest.raises(strictcall.GenerationError, match="code -3"):
            Submitted(tiny, tokens(30, 0), 5).wait()
    assert Submitted(tiny, tokens(30, 0), 5).wait().output == expected


def test_a_call_between_two_reads_does_not_disturb_a_stream(tiny):
    generate = Generator(tiny, strictcall.Regex("[a-z]{60}"))
    expected = generate("one", temperature=1, seed=3)
    stream = generate.stream("one", temperature=1, seed=3)
    first = next(stream)
    generate("two", temperature=1)
    assert first + "".join(stream) == expected


def test_leaving_a_stream_cancels_its_work(starter):
    stream = Generator(starter).stream("Go", **endless(starter))
    next(stream)
    (run,) = starter._runtime._engine._worker._scheduler.runs
    stream.close()
    wait_until_idle(starter)
    assert not run.done


async def test_leaving_an_async_stream_cancels_its_work(starter):
    stream = Generator(starter).astream("Go", **endless(starter))
    await anext(stream)
    (run,) = starter._runtime._engine._worker._scheduler.runs
    await stream.aclose()
    wait_until_idle(starter)
    assert not run.done


def test_a_caller_that_waits_for_the_whole_reply_is_woken_less_often(tiny, monkeypatch):
    sizes, worker = [], tiny._runtime._engine._worker
    send = worker._send

    def counting(job, step):
        sizes.append(len(step.tokens))
        send(job, step)

    monkeypatch.setattr(worker, "_send", counting)
    options = {"max_tokens": 40, "temperature": 0, **endless(tiny)}
    whole = Generator(tiny)("Go", **options)
    assert sizes == [16, 16, 8]
    assert "".join(Generator(tiny).stream("Go", **options)) == whole
    assert sizes[3:] == [1] * 40
