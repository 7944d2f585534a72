"""Texts past an embedder's or a reranker's limit, and requests of many passes."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import strictcall
from strictcall import ContextOverflowError, GenerationError, Model, cancellation
from strictcall.engine.native.windows import encode_whole, split
from strictcall.model import runtime_of
from tests.support.pooling import before_each_pass, tokens_read

# No multiple of the number of sequences in a pass.
SIZE = 48
FILLER = "The committee met on Tuesday and approved the minutes of its previous meeting. "
ANSWER = "A kettle has a warranty of two years. "
QUESTION = "How long is the warranty of a kettle?"
STORY = (
    "Hello, I moved to Porto last spring with my sister, who teaches music at a school near the "
    "river. We have been furnishing our flat bit by bit, mostly from your shop, and are happy "
    "so far. Anyway, one thing before I order."
)


@pytest.fixture(scope="module")
def embedder():
    with Model(strictcall.starter_model("embedder"), n_ctx=SIZE) as model:
        yield runtime_of(model)._engine.embedder


@pytest.fixture(scope="module")
def reranker():
    with Model(strictcall.starter_model("reranker"), n_ctx=SIZE) as model:
        yield runtime_of(model)._engine.reranker


def test_every_token_is_embedded_after_the_instruction(embedder, monkeypatch):
    seen, vocabulary = tokens_read(embedder, monkeypatch), embedder._vocabulary
    text, lead = FILLER * 8 + ANSWER, vocabulary.encode_text("passage:")
    found = embedder.embed([text], instruction="passage: ")
    assert [tokens[1:3] for tokens in seen] == [lead] * 3
    assert [token for tokens in seen for token in tokens[3:-1]] == vocabulary.encode_text(text)
    assert (found.tokens, found.truncated) == (sum(map(len, seen)), False)


def test_a_long_text_is_found_by_its_end(embedder):
    texts = [FILLER * 5, "Tea.", FILLER * 4 + ANSWER * 2]
    vectors = embedder.embed(texts, instruction="passage: ", normalize=True).vectors
    (asked,) = embedder.embed([QUESTION], instruction="query: ", normalize=True).vectors
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.dot(vectors[2], asked) > np.dot(vectors[0], asked) + 0.02


def test_windows_count_by_their_tokens(embedder):
    cats, dogs = "cat " * (SIZE - 2), "dog " * 4
    whole, first, second = np.array(embedder.embed([cats + dogs, cats, dogs]).vectors)
    assert whole == pytest.approx((46 * first + 4 * second) / 50, abs=0.005)


def test_truncate_matters_only_past_the_limit(embedder, reranker):
    texts = ["", ANSWER, "cat " * (SIZE - 2)]
    assert embedder.embed(texts) == embedder.embed(texts, truncate=False)
    assert reranker.rerank("cat", texts[:2]) == reranker.rerank("cat", texts[:2], truncate=False)
    cut = embedder.embed([texts[2] + "dog"], truncate=True)
    assert (cut.vectors, cut.truncated) == (embedder.embed(texts[2:]).vectors, True)
    with pytest.raises(ContextOverflowError, match="Text 1 is too long"):
        embedder.embed(["", texts[2] + "dog"], truncate=False)


@pytest.mark.parametrize("words", [0, 20, 28, 34, 52, 78])
def test_a_document_scores_by_its_best_window(reranker, words):
    filler = (FILLER * 6).split()
    document = " ".join([*filler[:words], ANSWER, *filler[words:]])
    found = reranker.rerank(QUESTION, [FILLER * 3, document])
    assert found.scores[0] < -5 < 3 < found.scores[1]
    assert not found.truncated


def test_a_long_query_is_read_whole_or_refused(reranker):
    query = f"{STORY} {QUESTION}"
    answer, *others = reranker.rerank(query, [ANSWER, "Bananas are yellow.", ""]).scores
    assert answer > max(*others, *reranker.rerank(query, [ANSWER], truncate=True).scores)
    with pytest.raises(ContextOverflowError, match="query is too long"):
        reranker.rerank(FILLER * 40, [ANSWER])


def test_an_instruction_that_fills_the_window_is_refused(embedder):
    with pytest.raises(ContextOverflowError, match="instruction leaves too little room"):
        embedder.embed([ANSWER], instruction=FILLER * 4)


def test_windows_hold_every_token_and_begin_with_words(embedder):
    vocabulary, choose = embedder._vocabulary, random.Random(0)
    text = " ".join(choose.choices(["a", "kettles", "descaling", "unplugged"], k=6000))
    tokens = encode_whole(vocabulary, text)
    assert tokens == vocabulary.encode_text(text)
    for size in (1, 2, 5, 16, 45):
        runs = list(split(vocabulary, tokens, size))
        assert [token for run in runs for token in run] == tokens
        assert max(map(len, runs)) == size
        assert size < 16 or all(vocabulary.pieces[run[0]].startswith(b" ") for run in runs)
        numbers = list(range(2000, 2300))
        assert set().union(*split(vocabulary, numbers, size, size // 4)) == set(numbers)


@pytest.mark.parametrize("texts", [[FILLER * 3] * 200, [FILLER * 5000]], ids=["many", "long"])
def test_a_cancelled_request_ends_with_its_pass(embedder, reranker, monkeypatch, texts):
    for scorer, score in [
        (embedder, lambda: embedder.embed(texts)),
        (reranker, lambda: reranker.rerank("a", texts)),
    ]:
        stop, seen = threading.Event(), tokens_read(scorer, monkeypatch)
        before_each_pass(scorer, monkeypatch, lambda _, stop=stop: (stop.set(), time.sleep(0.02)))
        with cancellation.limited(stop), pytest.raises(GenerationError, match="cancelled"):
            score()
        assert len(seen) == 1


def test_a_small_request_goes_between_the_passes_of_a_large_one(embedder, monkeypatch):
    seen, small = tokens_read(embedder, monkeypatch), []
    with ThreadPoolExecutor(1) as pool:

        def arrive(_):
            if not small:
                small.append(pool.submit(embedder.embed, ["tea"]))
                while not embedder._pooler._next.locked():
                    time.sleep(0.001)

        before_each_pass(embedder, monkeypatch, arrive)
        embedder.embed(["cat " * 46] * 4)
    assert [len(tokens) for tokens in seen] == [SIZE, 3, SIZE, SIZE, SIZE]
