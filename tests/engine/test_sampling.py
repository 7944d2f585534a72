import numpy as np
import pytest

from strictcall import GenerationError
from strictcall.engine.sampling import Sampler
from strictcall.options.request import Options

SIZE = 1000
LIKELY = {3: 2.0, 300: 1.5, 301: 1.0, 700: 0.5, 999: 0.0}


class Only:
    def __init__(self, allowed, size=SIZE):
        self.size = size
        self.allowed = allowed
        self.masks = 0

    def allows(self, token):
        return token in self.allowed

    def mask(self):
        self.masks += 1
        return np.isin(np.arange(self.size), self.allowed)


def row():
    logits = np.full(SIZE, -40, dtype=np.float32)
    logits[list(LIKELY)] = list(LIKELY.values())
    return logits


def scanned(logits):
    return Sampler(len(logits)).scan(logits[None])[0]


def choose(matcher=None, output=(), **settings):
    sampling = Options(**{"temperature": 0, **settings})
    sampler = Sampler(SIZE)
    adjusted = sampler.adjust(scanned(row()), sampling, output)
    return sampler.choose(adjusted, sampling, np.random.default_rng(0), matcher)


@pytest.mark.parametrize(
    ("settings", "allowed", "survivors"),
    [
        ({}, None, [3, 300, 301, 700, 999]),
        ({"temperature": 0.5}, None, [3, 300, 301, 700, 999]),
        ({}, [300, 700, 999], [300, 700, 999]),
        ({"top_k": 2}, None, [3, 300]),
        ({"top_k": 2}, [3, 700, 999], [3, 700]),
        ({"top_k": 5000}, None, [3, 300, 301, 700, 999]),
        ({"top_p": 0.8}, None, [3, 300, 301]),
        ({"top_p": 0.8, "top_k": 3}, None, [3, 300]),
        ({"min_p": 0.3}, None, [3, 300, 301]),
        ({"min_p": 0.3}, [301, 700, 999], [301, 700, 999]),
    ],
)
def test_draws_follow_the_masked_and_truncated_distribution(settings, allowed, survivors):
    sampling = Options(**{"temperature": 1, **settings})
    sampler, random = Sampler(SIZE), np.random.default_rng(1)
    draws = [
        sampler.choose(scanned(row()), sampling, random, allowed and Only(allowed))
        for _ in range(3000)
    ]
    weights = np.exp(row()[survivors] / sampling.temperature)
    assert set(draws) == set(survivors)
    shares = [draws.count(token) / len(draws) for token in survivors]
    assert shares == pytest.approx(weights / weights.sum(), abs=0.03)


def test_no_mask_is_computed_when_the_first_candidate_is_allowed():
    matcher = Only([3, 700])
    assert (choose(matcher), matcher.masks) == (3, 0)
    matcher = Only([700])
    assert (choose(matcher), matcher.masks) == (700, 1)


def test_bias_and_penalties_change_the_choice():
    assert choose(logit_bias={999: 3}) == 999
    assert choose(output=[3], repeat_penalty=1.5) == 300
    assert choose(output=[3], presence_penalty=0.6) == 300
    assert choose(output=[3], frequency_penalty=0.3) == 3
    assert choose(output=[3, 3], frequency_penalty=0.3) == 300
    assert choose(output=[3, 7], presence_penalty=0.6, last_n_tokens_size=1) == 3


def test_an_empty_mask_gives_no_token():
    assert choose(Only([])) is None


def test_logits_that_are_not_numbers_are_an_error():
    logits = row()
    logits[5] = np.nan
    with pytest.raises(GenerationError, match="not finite"):
        Sampler(SIZE).choose(scanned(logits), Options(), np.random.default_rng(0))


@pytest.mark.parametrize("count", [1, 3, 40, 999, 2000])
def test_top_agrees_with_a_full_sort(count):
    logits = np.random.default_rng(count).normal(size=SIZE).astype(np.float32)
    assert list(Sampler(SIZE).top(logits, count)) == list(np.argsort(-logits)[:count])


@pytest.mark.parametrize("count", [1, 5, 40])
def test_top_of_a_large_vocabulary_with_ties(count):
    logits = np.random.default_rng(count).integers(-3, 1, 100_001).astype(np.float32)
    logits[[7, 100_000]] = 2, 3
    best = Sampler(len(logits)).top(logits, count)
    assert list(logits[best]) == sorted(logits, reverse=True)[:count]
    assert len(set(best)) == count


@pytest.mark.parametrize("size", [3, 256, 1000])
def test_the_scan_finds_the_two_highest_logits_of_each_row(size):
    logits = np.random.default_rng(size).normal(size=(50, size)).astype(np.float32)
    logits[0, -1] = 9
    for greedy in (True, False):
        rows = Sampler(size).scan(logits, greedy=greedy)
        assert [(it.best, it.peak) for it in rows] == [(it.argmax(), it.max()) for it in logits]
    assert [it.second for it in rows] == list(np.sort(logits)[:, -2])


@pytest.mark.parametrize("settings", [{}, {"top_k": 2}, {"min_p": 0.01}])
@pytest.mark.parametrize("allowed", [None, [0, 1]])
def test_the_shortcut_for_a_clear_favourite_leaves_the_distribution_exact(settings, allowed):
    # With so few tokens, the shortcut takes about half of the draws.
    logits = np.array([1.5, 0, -0.5, -9], np.float32)
    sampler, random = Sampler(4), np.random.default_rng(2)
    matcher = allowed and Only(allowed, size=4)
    sampling = Options(temperature=1, **settings)
    draws = [sampler.choose(scanned(logits), sampling, random, matcher) for _ in range(4000)]
    weights = np.exp(logits[: 2 if allowed or "top_k" in settings else 3])
    assert draws.count(0) / len(draws) == pytest.approx(weights[0] / weights.sum(), abs=0.02)
