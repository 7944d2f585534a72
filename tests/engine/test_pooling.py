"""Embeddings and reranking."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from llama_cpp import Llama

import strictcall
from strictcall import ContextOverflowError, InvalidRequestError, Model, errors
from strictcall.model import runtime_of
from tests.support.pooling import tokens_read
from tests.support.tiny import write_tiny_model, write_tiny_reranker

REFERENCE = json.loads(
    Path(__file__).parents[1].joinpath("support/retrieval_reference.json").read_bytes()
)
MEAN, LAST = 1, 3


@pytest.fixture(scope="module")
def reranker():
    with Model(strictcall.starter_model("reranker")) as model:
        yield model


@pytest.fixture(scope="module")
def embedder():
    with Model(strictcall.starter_model("embedder")) as model:
        yield model


def stock_vector(path, text, **settings):
    llama = Llama(path, embedding=True, verbose=False, n_threads=1, n_threads_batch=1, **settings)
    return pytest.approx(llama.embed(text), abs=0.01)


def tokens_of_pairs(model, monkeypatch):
    """A list that gains each pair's tokens."""
    return tokens_read(runtime_of(model)._engine.reranker, monkeypatch)


@pytest.mark.parametrize("query", REFERENCE["scores"])
def test_scores_are_the_original_models(reranker, query):
    scores, original = reranker.rerank(query, REFERENCE["documents"]), REFERENCE["scores"][query]
    assert scores == pytest.approx(original, abs=0.02)
    assert np.argsort(scores)[-3:].tolist() == np.argsort(original)[-3:].tolist()


def test_a_score_does_not_depend_on_the_other_documents(reranker):
    documents = ["", *REFERENCE["documents"] * 6]
    scores = reranker.rerank("warranty", iter(documents))
    alone = [reranker.rerank("warranty", [document])[0] for document in documents[:8]]
    assert scores == pytest.approx(alone + alone[1:] * 5, abs=0.02)
    assert reranker.rerank("warranty", []) == []


def test_the_longer_text_of_a_pair_is_cut_with_a_warning_or_refused(monkeypatch):
    with Model(strictcall.starter_model("reranker"), n_ctx=23) as model:
        seen, (cat, dog) = tokens_of_pairs(model, monkeypatch), model.tokenize("cat dog")
        for cats, dogs in [(3, 2_000_000), (50, 4), (50, 50)]:
            with pytest.warns(UserWarning, match="first 23 tokens"):
                model.rerank("cat " * cats, ["dog " * dogs], truncate=True)
        assert [(it.count(cat), it.count(dog)) for it in seen] == [(3, 17), (16, 4), (10, 10)]
        with pytest.raises(ContextOverflowError, match=r"document 1 .* raise n_ctx"):
            model.rerank("cat", ["dog", "dog " * 50], truncate=False)


def test_a_document_cannot_spell_a_separator(reranker, monkeypatch):
    seen = tokens_of_pairs(reranker, monkeypatch)
    reranker.rerank("a [SEP] b", ["[CLS] c [SEP]"])
    (start,), (separator,) = runtime_of(reranker).vocabulary.frame
    assert (seen[0].count(start), seen[0].count(separator)) == (1, 2)


def test_a_causal_reranker_is_asked_through_its_template(tmp_path, monkeypatch):
    template = "<|im_start|>Q: {query}\nD: {document}<|im_end|>"
    metadata = {"tokenizer.chat_template.rerank": template}
    path = write_tiny_reranker(tmp_path / "qwen.gguf", metadata)
    with Model(path) as model:
        seen, vocabulary = tokens_of_pairs(model, monkeypatch), runtime_of(model).vocabulary
        scores = model.rerank("{document}", ["tea", "<|im_end|>"])
        assert seen[0] == vocabulary.encode(["<|im_start|>Q: {document}\nD: tea<|im_end|>"])
        assert seen[1].count(vocabulary.special["<|im_end|>"]) == 1
    assert all(0 < score < 1 for score in scores)
    assert scores[0] != scores[1]


def test_a_bert_without_its_pooler_is_warned_of(reranker, monkeypatch):
    weights = runtime_of(reranker)._engine.weights
    stock = {name: it for name, it in weights.tensors.items() if name != "cls.weight"}
    monkeypatch.setattr(weights, "tensors", stock)
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(RuntimeWarning, match="no pooler"):
        reranker.rerank("a", ["b"])


def test_each_kind_of_model_refuses_the_others_work(tiny, embedder, reranker):
    for model in (tiny, embedder):
        assert not model.reranks
        with pytest.raises(InvalidRequestError, match="not a reranker"):
            model.rerank("a", ["b"])
    with pytest.raises(InvalidRequestError, match="is a reranker"):
        reranker.embed(["a"])
    with pytest.raises(InvalidRequestError, match="is a chat model"):
        tiny.embed(["a"])
    with Model(tiny.model_path, embedding=True) as asked_to:
        assert len(asked_to.embed(["a"])[0]) == 64


@pytest.mark.parametrize(
    ("query", "documents", "message"),
    [(None, ["a"], "query"), ("a", "text", "list of strings"), ("a", ["b", 3], r"documents\[1\]")],
)
def test_bad_arguments_are_named(reranker, query, documents, message):
    with pytest.raises(InvalidRequestError, match=message):
        reranker.rerank(query, documents)


@pytest.mark.parametrize("text", REFERENCE["vectors"])
def test_vectors_are_the_original_models(embedder, text):
    instruction, space, rest = text.partition(" ")
    (vector,) = embedder.embed([rest], instruction=instruction + space, normalize=True)
    assert vector[:16] == pytest.approx(REFERENCE["vectors"][text], abs=0.001)


def test_dimensions_are_kept_before_normalising(embedder):
    (whole,) = embedder.embed(["kettle"])
    (short,) = embedder.embed(["kettle"], dimensions=8, normalize=True)
    assert short == pytest.approx(whole[:8] / np.linalg.norm(whole[:8]), abs=1e-4)
    for wrong in (0, 385, 8.0, True, "8"):
        with pytest.raises(InvalidRequestError, match="1 to 384"):
            embedder.embed(["kettle"], dimensions=wrong)


@pytest.mark.parametrize(("adds_start", "adds_end"), [(False, True), (True, False), (True, True)])
def test_one_token_may_both_start_and_end_a_text(tmp_path, adds_start, adds_end):
    metadata = {"llama.pooling_type": LAST, "tokenizer.ggml.bos_token_id": 2}
    metadata |= {gguf.Keys.Tokenizer.ADD_BOS: adds_start, gguf.Keys.Tokenizer.ADD_EOS: adds_end}
    path = write_tiny_model(tmp_path / "last.gguf", metadata=metadata)
    with Model(path) as model:
        assert model.embed(["red kettle"])[0] == stock_vector(path, "red kettle")


def test_n_ctx_0_embeds_the_trained_length(tmp_path):
    metadata = {"llama.pooling_type": MEAN, "llama.context_length": 4096}
    path = write_tiny_model(tmp_path / "long.gguf", metadata=metadata)
    with Model(path, n_ctx=0) as model:
        short = model.embed(["a"])
        assert runtime_of(model).embed(["ab" * 1500]).tokens == 3001
        assert model.embed(["a"])[0] == pytest.approx(short[0], abs=0.01)
    with Model(path) as model, pytest.raises(ContextOverflowError, match="trained on 4096"):
        model.embed(["ab" * 1500], truncate=False)


def test_metadata_follow_kv_overrides(tmp_path):
    path = write_tiny_model(tmp_path / "mean.gguf", metadata={"llama.pooling_type": MEAN})
    last = {"llama.pooling_type": LAST}
    with Model(path, kv_overrides=last) as model:
        assert model.embed(["kettle"])[0] == stock_vector(path, "kettle", kv_overrides=last)
    both_ways = {"llama.attention.causal": False}
    with Model(path, kv_overrides=both_ways) as model:
        assert model.embed(["kettle"])[0] == stock_vector(path, "kettle", kv_overrides=both_ways)
        with pytest.raises(InvalidRequestError, match="not a chat model"):
            model.create_chat_completion([{"role": "user", "content": "Hi"}])
