"""Watches the passes of an embedder or a reranker."""


def before_each_pass(scorer, monkeypatch, call):
    """`call` gets the tokens of each of the pass's sequences."""
    pooler = scorer._pooler
    run = pooler._pass
    monkeypatch.setattr(pooler, "_pass", lambda texts, rows: (call(texts), run(texts, rows)))


def tokens_read(scorer, monkeypatch):
    """A list that gains each sequence's tokens."""
    seen = []
    before_each_pass(scorer, monkeypatch, seen.extend)
    return seen
