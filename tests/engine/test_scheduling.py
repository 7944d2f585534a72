"""The worker, scheduler and cache on a fake context."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall import ModelClosedError
from strictcall.engine.cache import prefixes
from strictcall.engine.cache.prefixes import PrefixTree
from strictcall.engine.job import Checks
from tests.support.fake_context import FakeContext, hashed_logits
from tests.support.fake_engine import Request, run_together, running

KINDS = ["plain", "window", "recurrent"]
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "size": {"enum": ["small", "smart", "big"]},
        "count": {"type": "integer", "minimum": 0, "maximum": 99},
    },
    "required": ["name", "size", "count"],
    "additionalProperties": False,
}
quick = settings(derandomize=True, database=None, deadline=None, max_examples=12)


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(hashed_logits(tokens).argmax()))
    return bytes(tokens[len(prompt) :])


def related_prompts(rng, count):
    """They share beginnings of every length, and some hold an image."""
    prompts = [[]]
    for _ in range(count):
        earlier = rng.choice(prompts)[:90]
        kept = earlier[: rng.choice([len(earlier), rng.randint(0, len(earlier))])]
        image = [-(2**62) + rng.randrange(2)] * 3 if rng.random() < 0.1 else []
        prompts.append(
            kept + image + rng.choices(b"ab 1", k=rng.randint(bool(image) or not kept, 25))
        )
    return prompts[1:]


SEQUENCES = st.none() | st.lists(st.integers(-1, 1), max_size=7)


@given(st.lists(st.tuples(st.integers(0, 5), SEQUENCES, st.sampled_from(["", "", "a"]))))
@settings(quick, max_examples=150)
def test_the_tree_agrees_with_a_scan_of_all_sequences(changes):
    tree, held = PrefixTree(), {}
    for key, tokens, scope in changes:
        wanted = tokens or [0, 0, 1]
        seen = {it: own for it, (own, owner) in held.items() if owner == scope}
        shares = {it: prefixes.common_prefix(own, wanted) for it, own in seen.items()}
        found = list(tree.sharing(wanted, scope))
        assert sorted(found) == sorted(it for it in shares.items() if it[1])
        assert [length for _, length in found] == sorted(dict(found).values(), reverse=True)
        assert tree.longest(wanted, scope) == max(shares.values(), default=0)
        if tokens is None:
            tree.discard(key)
            held.pop(key, None)
        else:
            tree.add(key, tokens, scope)
            held[key] = tokens, scope
        nodes = {(it, *own[: end + 1]) for own, it in held.values() for end in range(len(own))}
        assert tree.size == len(nodes)


@pytest.mark.parametrize("kind", KINDS)
@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([160, 2000, 30_000]),
    draft=st.booleans(),
    overlaps=st.booleans(),
)
@settings(quick, max_examples=5)
def test_hundreds_of_requests_each_get_the_reply_of_a_fresh_context(
    kind, seed, size, draft, overlaps
):
    rng, context = random.Random(seed), FakeContext(kind, size=size)
    requests = [Request(prompt, rng.randint(1, 6)) for prompt in related_prompts(rng, 300)]
    doomed = rng.sample(requests, 30)

    def cancel_one(_):
        if doomed:
            doomed.pop().job.cancelled = True

    context.before_pass = cancel_one
    with running(context, draft=draft, overlaps=overlaps, crowd=None if overlaps else 10) as worker:
        run_together(worker, requests)
    for request in requests:
        if not request.job.cancelled:
            assert request.text == greedy(request.job.prompt, request.job.max_tokens)


@pytest.mark.parametrize("kind", KINDS)
@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([200, 4000]),
    sequences=st.sampled_from([1, 3, 256]),
    overlaps=st.booleans(),
)
@quick
def test_drafts_and_company_change_no_token_masked_token_or_probability(
    kind, seed, size, sequences, overlaps
):
    def requests():
        rng = random.Random(seed)
        return [
            Request(
                prompt,
                rng.choice([20, 70]),
                schema=RECORD,
                temperature=rng.choice([0, 1]),
                seed=rng.randrange(99),
                checks=rng.choice([None, Checks(), Checks(dictated=3, closing=b"}")]),
                with_confidence=rng.random() < 0.5,
                top_logprobs=rng.choice([None, None, 2]),
            )
            for prompt in related_prompts(rng, 6)
        ]

    with running(FakeContext(sequences=1)) as worker:
        alone = [run_together(worker, [it])[0].outcome for it in requests()]
    context = FakeContext(kind, size=size, sequences=sequences, batch_size=300)
    with running(context, draft=True, overlaps=overlaps, chunk=16) as worker:
        assert [it.outcome for it in run_together(worker, requests())] == alone


@pytest.mark.parametrize("kind", KINDS)
def test_checking_forced_text_shares_passes_and_tells_what_the_model_wanted(kind):
    schema = {
        "type": "object",
        "properties": {"size": {"enum": ["small", "big"]}, "ok": {"type": "boolean"}},
        "required": ["size", "ok"],
        "additionalProperties": False,
    }

    def model(tokens):
        logits, written = hashed_logits(tokens) / 10, bytes(tokens[1:])
        logits[b'{"size": "soft", "ok": true}'[min(len(written), 27)]] = 20
        return logits

    def run(**fields):
        with running(FakeContext(kind, model=model)) as worker:
            return run_together(worker, [Request([1], 99, schema=schema, **fields)])[0]

    plain = run()
    checked = run(checks=Checks(closing=b"}"))
    assert checked.text == plain.text
    # The one more is for the forced end of the last value.
    assert checked.last.progress.forward_passes == plain.last.progress.forward_passes + 1
    token = checked.tokens[checked.text.index(b"mall")]
    assert (token.forced, token.masked.id) == (True, ord("o"))


def test_256_requests_run_at_once_in_the_default_context_and_share_their_prefix():
    prefix, context = [7] * 500, FakeContext(size=8192)
    with running(context, chunk=512) as worker:
        requests = run_together(worker, [Request([*prefix, it, it], 8) for it in range(256)])
    assert max(map(len, context.passes)) == 256
    assert sum(it.last.progress.cached_tokens >= 500 for it in requests) == 255


def test_admission_compares_a_prompt_with_few_others(monkeypatch):
    compared, compare = [], prefixes.common_prefix
    monkeypatch.setattr(prefixes, "common_prefix", lambda *it: compared.append(1) or compare(*it))
    with running(FakeContext(size=65536), chunk=512) as worker:
        run_together(worker, [Request([*[7] * 99, it, *[1] * 20], 2) for it in range(256)])
    assert len(compared) < 8 * 256


def test_cancelled_requests_are_never_begun_and_get_no_further_pass():
    context = FakeContext(sequences=4)
    requests = [Request([it % 256, 1], 50, schema=RECORD) for it in range(500)]
    for request in requests[4:]:
        # Any use of it would fail the request.
        request.job.matcher = "unused"

    def cancel_all(count):
        for request in requests if count == 2 else ():
            request.job.cancelled = True

    context.before_pass = cancel_all
    with running(context, overlaps=True) as worker:
        run_together(worker, requests)
        (later,) = run_together(worker, [Request([9], 1)])
        assert worker.queue() == (0, 0)
    assert len(context.passes) == 3 + later.last.progress.forward_passes
    assert not any(request.steps for request in requests[4:])


def test_the_queue_counts_running_and_waiting_requests():
    context, seen = FakeContext(sequences=2), []
    with running(context) as worker:
        context.before_pass = lambda _: seen.append(worker.queue())
        run_together(worker, [Request([it], 1) for it in range(5)])
    assert seen == [(2, 3), (2, 1), (1, 0)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("together", [False, True])
def test_what_a_scope_finds_cached_does_not_depend_on_another_scopes_prompts(kind, together):
    prompts = [[7] * 40 + it for it in related_prompts(random.Random(0), 10)]

    def progress(others):
        pairs = [
            [Request(other, 2, scope="theirs"), Request(prompt, 2, scope="ours")]
            for other, prompt in zip(others, prompts, strict=True)
        ]
        with running(FakeContext(kind)) as worker:
            for pair in pairs:
                for requests in [pair] if together else [pair[:1], pair[1:]]:
                    run_together(worker, requests)
        return [(ours.last.progress.cached_tokens, ours.text) for _, ours in pairs]

    beside_the_same = progress(prompts)
    assert beside_the_same == progress([[token + 1 for token in it] for it in prompts])
    assert (beside_the_same[0][0], beside_the_same[-1][0] >= 32) == (0, True)


def test_a_request_does_not_wait_for_the_prefix_of_another_scope():
    context = FakeContext()
    with running(context) as worker:
        run_together(worker, [Request([7] * 50, 1, scope=it) for it in "ab"])
    assert [len(spans) for spans in context.passes] == [2]


def test_an_uncached_request_shares_with_its_own_jobs_and_gives_way_first():
    def cached(scope, **fields):
        (request,) = run_together(worker, [Request([5] * 50, 1, scope=scope, **fields)])
        return request.last.progress.cached_tokens

    with running(FakeContext(sequences=2)) as worker:
        assert cached("") == 0
        for scope in "abc":
            assert [cached(scope, persistent=False) for _ in range(2)] == [0, 49]
        assert cached("") == 49


@pytest.mark.parametrize("longs", [[[1] * 4000], [[1] * 4000] * 2, [[1] * 3000, [2] * 3000]])
def test_a_short_request_does_not_wait_for_prompts_that_fill_the_context(longs):
    context, short, ended = FakeContext(size=4010), Request([9] * 40, 3), []
    context.before_pass = lambda _: ended.append(short.ended.is_set())
    with running(context) as worker:
        requests = run_together(worker, [*(Request(it, 2) for it in longs), short])
    assert ended.index(True) == 3
    assert max(len(span.tokens) for spans in context.passes[:3] for span in spans) == 40
    assert all(it.text == greedy(it.job.prompt, it.job.max_tokens) for it in requests)


def test_short_requests_do_not_starve_a_long_one():
    context, long, ended = FakeContext(), Request([1] * 1280, 1), []
    context.before_pass = lambda _: ended.append(long.ended.is_set())
    with running(context) as worker:
        run_together(worker, [long, *(Request([it] * 100, 1) for it in range(2, 60))])
    assert ended.index(True) <= 20


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_worker_that_dies_leaves_no_caller_waiting():
    def die(_):
        raise SystemExit

    context = FakeContext(sequences=1)
    context.before_pass = die
    with running(context) as worker:
        requests = run_together(worker, [Request([it], 1) for it in range(3)])
        assert {type(it.steps[-1]) for it in requests} == {ModelClosedError}
        with pytest.raises(ModelClosedError):
            worker.submit(Request([1], 1).job)


def test_logits_are_read_while_the_next_full_pass_runs():
    context, delivered = FakeContext(), []
    requests = [Request([it] * 64, 1) for it in range(8)]
    logits = context.logits
    context.logits = lambda: delivered.append(sum(it.ended.is_set() for it in requests)) or logits()
    with running(context, overlaps=True) as worker:
        context.before_pass = lambda _: delivered.append(sum(it.ended.is_set() for it in requests))
        run_together(worker, requests)
    # Before each pass starts, and when it is waited for.
    assert delivered == [0, 0, 0, 2, 2, 4, 4, 6]
    assert all(it.text == greedy(it.job.prompt, 1) for it in requests)
