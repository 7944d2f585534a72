"""Scripted logits: a stand-in for a capable model, over a real vocabulary and a real template.

Only the forward pass is replaced. Prompts, grammars, the scheduler, sampling and parsing are the
product's own, so a reply that the grammar forbids does not come out as it was scripted.
"""

import numpy as np

from strictcall.engine.engine import Engine
from strictcall.engine.native.context import context_size
from strictcall.engine.native.weights import Weights
from strictcall.engine.pool import EnginePool
from strictcall.runtime import Runtime


class Script:
    """What the model would like to write. Each request takes the next reply."""

    def __init__(self):
        # The text of each request's prompt, in order.
        self.prompts = []
        self.engines = _ScriptedPool(self)
        self._replies = []
        self._wanted = {}

    def say(self, *replies):
        """Queues replies as raw text, with markers spelled out.

        A reply may be a tuple of alternatives, best first, or a function of the prompt's text.
        The last reply is repeated for further requests.
        """
        self._replies = list(replies)

    def install(self, monkeypatch):
        """Affects the models loaded from now on. A vocabulary-only GGUF can then generate."""
        monkeypatch.setattr(Runtime, "engines", self.engines)

    def logits(self, tokens, vocabulary):
        prompt = max(
            (key for key in list(self._wanted) if tuple(tokens[: len(key)]) == key), key=len
        )
        written = _spell(tokens[len(prompt) :], vocabulary)
        logits = np.zeros(len(vocabulary.pieces), dtype=np.float32)
        # Off the script, the model tries to stop.
        logits[list(vocabulary.ends)] = 30
        for rank, reply in reversed(list(enumerate(self._wanted[prompt]))):
            if reply.startswith(written):
                score = 1000 - 60 * rank
                rest = reply[len(written) :]
                if not rest:
                    logits[list(vocabulary.ends)] = score
                    continue
                if vocabulary.has_byte(rest[0]):
                    single = vocabulary.byte_tokens[rest[0]]
                    logits[single] = max(logits[single], score - 500)
                text = rest[:200].decode(errors="ignore")
                for token in vocabulary.encode([text], continuation=True)[:1]:
                    if rest.startswith(vocabulary.pieces[token]):
                        logits[token] = score
        return logits

    def _begin(self, prompt, vocabulary):
        self.prompts.append(_spell(prompt, vocabulary).decode(errors="replace"))
        assert self._replies, "call script.say() before the request"
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        reply = reply(self.prompts[-1]) if callable(reply) else reply
        options = [reply] if isinstance(reply, str) else reply
        self._wanted[tuple(prompt)] = [option.encode() for option in options]


class _ScriptedPool(EnginePool):
    def __init__(self, script):
        super().__init__()
        self._script = script

    def new_engine(self, path, attempt, offered):
        settings = attempt.settings
        weights = Weights.load(path, settings.model_copy(update={"vocab_only": True}), 0)
        return _ScriptedEngine(self._script, weights, settings, offered)


class _ScriptedEngine(Engine):
    def __init__(self, script, *arguments):
        self._script, self._seen = script, []
        super().__init__(*arguments)

    def new_context(self, settings):
        return _ScriptedContext(self._script, context_size(self.weights, settings), self.vocabulary)

    def submit(self, job):
        # A backtrack submits the same prompt object again.
        if not any(job.prompt is prompt for prompt in self._seen):
            self._seen.append(job.prompt)
            self._script._begin(job.prompt, self.vocabulary)
        super().submit(job)


class _ScriptedContext:
    sequences = 16
    batch_size = 512
    outputs = 64
    trims = True
    needs_checkpoints = False
    spare = None

    def __init__(self, script, size, vocabulary):
        self.size = size
        self.vocabulary = vocabulary
        self._script = script
        self._rows = []
        self._tokens = [[] for _ in range(self.sequences)]

    def decode(self, spans):
        for span in spans:
            assert span.position == len(self._tokens[span.sequence])
            self._tokens[span.sequence] += span.tokens
        self._rows = [self._tokens[it.sequence][:length] for it in spans for length in it.rows]
        return True

    def logits(self):
        return np.array([self._script.logits(tokens, self.vocabulary) for tokens in self._rows])

    def clear(self, sequence):
        self._tokens[sequence] = []

    def copy(self, source, target):
        self._tokens[target] = list(self._tokens[source])

    def can_trim(self, sequence, length):
        return True

    def trim(self, sequence, length):
        del self._tokens[sequence][length:]
        return True

    def close(self):
        self._tokens = []


def _spell(tokens, vocabulary):
    # Negative ids stand for an image.
    return b"".join(vocabulary.pieces[token] for token in tokens if token >= 0)
