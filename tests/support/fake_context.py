"""A context without a model, which is as strict as llama.cpp and whose logits tell its state."""

import itertools
import pickle
import zlib

import numpy as np

from strictcall.vocabulary import Vocabulary

END = 256
WINDOW = 6


def byte_vocabulary():
    return Vocabulary(
        pieces=[*(bytes([byte]) for byte in range(256)), b"<end>"],
        control=frozenset([END]),
        added=frozenset(),
        ends=frozenset([END]),
        bos=None,
        eos=END,
        adds_bos=False,
        frame=([], []),
        tokenize=list,
    )


def hashed_logits(tokens):
    """Any change to `tokens` changes all of them. They favour JSON's bytes, and a few letters."""
    random = np.random.default_rng(zlib.crc32(repr(list(tokens)).encode()))
    logits = random.normal(size=END + 1).astype(np.float32)
    logits[list(b'ab1 ",')] += 4
    logits[END] = -30
    return logits


class FakeContext:
    """`kind` is "plain", "window" or "recurrent". Sequences share cells, as in a unified cache."""

    def __init__(self, kind="plain", *, size=8192, sequences=256, batch_size=512, model=None):
        self.kind, self.size, self.sequences, self.batch_size = kind, size, sequences, batch_size
        self.outputs = min(batch_size, max(64, 2 * sequences))
        self.trims = kind != "recurrent"
        self.needs_checkpoints = kind != "plain"
        self.spare = None if self.trims else sequences
        sequences += not self.trims
        self.model = model or hashed_logits
        self.passes = []
        # Called with the number of passes so far, before each is tried.
        self.before_pass = lambda count: None
        self.padding = 0
        # For each sequence: its cells as (identity, token), and where its window's cells begin.
        self._cells = [[] for _ in range(sequences)]
        self._first = [0] * sequences
        # The tokens that a sequence's recurrent state has seen.
        self._state = [[] for _ in range(sequences)]
        self._identities = itertools.count()
        self._buffer = np.zeros((self.outputs, END + 1), np.float32)
        self._rows = 0

    def tokens(self, sequence):
        return [token for _, token in self._cells[sequence]]

    def decode(self, spans):
        self.before_pass(len(self.passes))
        count = sum(len(span.tokens) for span in spans)
        assert 0 < count <= self.batch_size
        assert all(span.tokens for span in spans)
        assert len({span.sequence for span in spans}) == len(spans)
        if self._lacks(count):
            return False
        self._rows = 0
        for span in spans:
            at = span.sequence
            assert span.position == len(self._cells[at])
            assert self._first[at] <= max(0, span.position - WINDOW)
            assert self.trims or self._state[at] == self.tokens(at)
            assert span.rows == sorted(set(span.rows))
            assert all(span.position < length <= span.end for length in span.rows)
            if self.kind == "window":
                self._first[at] = max(0, span.position - WINDOW)
            self._cells[at] += [(next(self._identities), token) for token in span.tokens]
            self._state[at] = self.tokens(at)
            for length in span.rows:
                self._buffer[self._rows] = self.model(self._state[at][:length])
                self._rows += 1
        self.passes.append(list(spans))
        return True

    def logits(self):
        return self._buffer[: self._rows]

    def clear(self, sequence):
        self._cells[sequence], self._first[sequence], self._state[sequence] = [], 0, []

    def copy(self, source, target):
        self._cells[target], self._state[target] = list(self._cells[source]), self._state[source]
        self._first[target] = self._first[source]

    def can_trim(self, sequence, length):
        return self.trims and self._first[sequence] <= max(0, length - WINDOW)

    def trim(self, sequence, length):
        if not self.trims and length < len(self._state[sequence]):
            return False
        del self._cells[sequence][length:]
        return True

    def save(self, sequence):
        return pickle.dumps((self._first[sequence], self._state[sequence])) + bytes(self.padding)

    def restore(self, sequence, state):
        self._first[sequence], self._state[sequence] = pickle.loads(state)
        assert self._state[sequence] == self.tokens(sequence)[: len(self._state[sequence])]
        return True

    def dump(self, sequence):
        return pickle.dumps((self._first[sequence], self.tokens(sequence)))

    def load(self, sequence, state):
        assert not self._cells[sequence]
        first, tokens = pickle.loads(state)
        if self._lacks(len(tokens)):
            return False
        self._cells[sequence] = [(next(self._identities), token) for token in tokens]
        self._first[sequence], self._state[sequence] = first, tokens
        return True

    def close(self):
        self._buffer = None

    def _lacks(self, count):
        if sum(map(len, self._cells)) + count <= self.size:
            return False
        return len(set().union(*self._cells)) + count > self.size
