"""Reused and rewound caches must give the logits of a fresh decode, on every architecture."""

import itertools
import random

import numpy as np
import pytest

from strictcall import Generator, Model
from strictcall.engine.context import Span
from strictcall.engine.native.context import NativeContext
from strictcall.engine.running import RunningJob
from strictcall.engine.sampling import Sampler
from strictcall.engine.speculative.drafting import DraftToken, Place
from tests.support.engine import Submitted, record_passes
from tests.support.shop import Order, user
from tests.support.tiny import ARCHITECTURES, write_tiny_model

# The cache at full precision. A GPU's matrix products may still round to 10 bits.
EXACT = {"type_k": 0, "type_v": 0, "flash_attn": False, "n_threads": 1}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def path(request, tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "model.gguf", request.param)


def fresh_scores(model, prompt, output, *, step=1):
    """The five best logprobs before each token of `output`, taken `step` tokens a pass."""
    engine = model._runtime._engine
    size = len(engine.vocabulary.pieces)
    settings = engine.settings.model_copy(update={"n_ctx": 512})
    context, sampler = NativeContext(engine.weights, settings, size), Sampler(size)
    tokens, scores = [*prompt, *output[:-1]], []
    for start, end in itertools.pairwise([0, *range(len(prompt), len(tokens), step), len(tokens)]):
        also = range(end - start - 1, 0, -1) if start else ()
        assert context.decode([Span(0, start, tokens[start:end], True, also)])
        scores += [np.sort(sampler.logprobs(it))[::-1][:5] for it in sampler.scan(context.logits())]
    context.close()
    return np.array(scores)


def rounding(model):
    """How far the logits of this device move when the same tokens share passes in another way."""
    tokens = random.Random(0).choices(range(3, 259), k=300)
    alone, *others = (fresh_scores(model, tokens[:99], tokens[99:], step=it) for it in (1, 5, 60))
    return max(np.abs(alone - other).max() for other in others)


def assert_fresh(model, job, noise):
    expected = fresh_scores(model, job.prompt, job.output)
    np.testing.assert_allclose(job.scores, expected, atol=tolerance(noise))


def tolerance(noise):
    return max(2e-3, 3 * noise)


def test_the_comparison_tells_a_wrong_token_from_rounding(path):
    tokens = random.Random(1).choices(range(3, 259), k=80)
    with Model(path, **EXACT) as model:
        right, limit = fresh_scores(model, tokens[:60], tokens[60:]), tolerance(rounding(model))
        for at in range(57, 60):
            damaged = [*tokens[:at], 259, *tokens[at + 1 : 60]]
            assert np.abs(fresh_scores(model, damaged, tokens[60:]) - right).max() > 2 * limit


def wrong_guesses(run, most, least):
    return [DraftToken(259, "blind", 0.5, Place(), True)] * min(most, 3)


@pytest.mark.parametrize("seed", range(3))
def test_any_reuse_gives_the_logits_of_a_fresh_decode(path, seed, monkeypatch):
    rng = random.Random(seed)
    if seed == 2:
        # Every pass has to take its draft back.
        monkeypatch.setattr(RunningJob, "draft", wrong_guesses)
    histories, reused = [[]], 0
    # A small cache, so that sequences are also evicted and paused.
    settings = {"n_ctx": 512, "swa_full": seed == 1, "draft": seed == 2, **EXACT}
    with Model(path, **settings) as model:
        noise = rounding(model)
        for _ in range(12):
            jobs = []
            for _ in range(rng.choice([1, 1, 3, 6])):
                earlier = rng.choice(histories[-6:])[:300]
                kept = rng.choice([len(earlier), rng.randint(0, len(earlier))])
                prompt = earlier[:kept] + rng.choices(range(3, 259), k=rng.randint(not kept, 60))
                jobs.append(Submitted(model, prompt, rng.randint(1, 40)))
            for job in jobs:
                assert_fresh(model, job.wait(), noise)
                histories.append(job.prompt + job.output)
                reused += job.progress.cached_tokens
    assert reused > 200


def test_the_same_prompt_twice_and_then_half_of_it(path):
    prompt = random.Random(0).choices(range(3, 259), k=200)
    with Model(path, **EXACT) as model:
        jobs = [
            Submitted(model, tokens, 40).wait()
            for tokens in (prompt, prompt, [*prompt[:100], 7, 8], [*prompt[:100], 9])
        ]
        noise = rounding(model)
        for job in jobs:
            assert_fresh(model, job, noise)
        if model._runtime._engine._worker._context.needs_checkpoints:
            assert jobs[1].progress.cached_tokens >= 190
            assert jobs[3].progress.cached_tokens == 100


def test_alternating_agents_evaluate_only_their_new_turns(path):
    system = {"role": "system", "content": "Be brief. " * 60}
    conversations = [[system, *user(f"{name} asks. " * 20)] for name in ("Ana", "Bo")]
    with Model(path, n_threads=1) as model:
        if (
            model._runtime._engine.weights.recurrent
            and not model._runtime._engine._worker._context.needs_checkpoints
        ):
            pytest.skip("this llama-cpp-python has no checkpoints")
        for turn in range(3):
            for messages in conversations:
                usage = model.create_chat_completion(messages, max_tokens=30, seed=1)["usage"]
                new = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
                assert turn == 0 or new < 60
                # Not what the model wrote, as when a template rewrites the turn.
                messages += [{"role": "assistant", "content": "Yes."}, *user("And now?")]


@pytest.mark.filterwarnings("ignore::strictcall.ShortenedWarning")
def test_drafted_replies_equal_undrafted_ones(path):
    def replies(draft):
        with Model(path, draft=draft, **EXACT) as model:
            generate = Generator(model, Order)
            options = {"max_tokens": 70, "temperature": 0}
            options |= {"on_conflict": "allow", "on_length": "close"}
            texts = [f"Send {count} kettles to Lisbon." for count in range(4)]
            alone = [generate.result(text, **options) for text in texts[:2]]
            return [it.text for it in alone], generate.batch(texts[2:], **options)

    assert replies(True) == replies(False)


def test_requests_that_share_a_long_prompt_run_together_in_a_window_s_few_cells(
    tmp_path, monkeypatch
):
    prefix = random.Random(0).choices(range(3, 259), k=400)
    path = write_tiny_model(tmp_path / "model.gguf", "window")
    with Model(path, n_seq_max=4, n_ubatch=128, **EXACT) as model:
        if not model._runtime._engine._worker._context.needs_checkpoints:
            pytest.skip("this llama-cpp-python has no checkpoints")
        # They part at the very end, where no checkpoint is needed, and so share cells.
        Submitted(model, prefix, 1).wait()
        passes = record_passes(model, monkeypatch)
        jobs = [Submitted(model, [*prefix, number], 80) for number in range(3, 7)]
        assert [job.wait().progress.cached_tokens for job in jobs] == [400] * 4
        assert max(map(len, passes)) == 4
        assert sum(len(span.tokens) for spans in passes for span in spans) == 4 * 80
        noise = rounding(model)
        for job in jobs:
            assert_fresh(model, job, noise)
