"""Puts questions to strictcall and its peers, and keeps every reply on disk.

A question is the fields of an OpenAI chat request. A reply is a dict of `text`, `calls`,
`conflicts` and `confidences`, or of `error`.
"""

import hashlib
import importlib.metadata
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

import strictcall
from benchmarks.contenders import CONTEXT, MAX_TOKENS, LlamaCppPython, LlamaServer


class Ours:
    def __init__(self, path, threads, server):
        self.model = strictcall.Model(path, n_ctx=CONTEXT, n_threads=threads)
        warnings.simplefilter("ignore", strictcall.ConflictWarning)

    def send(self, fields):
        return self.model.create_chat_completion(**fields)

    def close(self):
        self.model.close()


class PythonPeer(LlamaCppPython):
    def send(self, fields):
        if fields.get("tool_choice") == "auto":
            # Its one format that has "auto" lists the tools in the system turn.
            messages = fields["messages"]
            system = [{"role": "system", "content": "You are a helpful assistant."}]
            given = messages[0]["role"] == "system"
            return super().send({**fields, "messages": messages if given else system + messages})
        self.sampled, self.llama.chat_format = 0, self.own_format
        return self.llama.create_chat_completion(**fields)


ASKERS = {"strictcall": Ours, "llama-server": LlamaServer, "llama-cpp-python": PythonPeer}
# Each of llama-server's slots evaluates a shared prefix for itself.
_AT_ONCE = {"strictcall": 10, "llama-server": 2, "llama-cpp-python": 1}


class Asker:
    """Starts its contender only if there is a question that it has not answered before."""

    def __init__(self, name, path, threads, server, folder):
        self._start = lambda: ASKERS[name](str(path), threads, server)
        self._contender = None
        self._at_once = _AT_ONCE[name]
        self._file = folder / f"{name}-{_version(name)}-{Path(path).stem}.jsonl"
        lines = self._file.read_text().splitlines() if self._file.exists() else ()
        self._replies = dict(map(json.loads, lines))

    def ask(self, questions, label):
        """The replies, in order."""
        keys = [digest(json.dumps(question).encode()) for question in questions]
        new = {k: it for k, it in zip(keys, questions, strict=True) if k not in self._replies}
        if new:
            self._contender = self._contender or self._start()
            with ThreadPoolExecutor(self._at_once) as pool, self._file.open("a") as file:
                replies = tqdm(pool.map(self._reply, new.values()), label, len(new))
                for key, reply in zip(new, replies, strict=True):
                    self._replies[key] = reply
                    print(json.dumps([key, reply]), file=file, flush=True)
        return [self._replies[key] for key in keys]

    def close(self):
        if self._contender:
            self._contender.close()

    def _reply(self, question):
        try:
            completion = self._contender.send(
                {"temperature": 0, "max_tokens": MAX_TOKENS, **question}
            )
            choice = completion["choices"][0]
            functions = [call["function"] for call in choice["message"].get("tool_calls") or ()]
            calls = [(it["name"], json.loads(it["arguments"])) for it in functions]
        except Exception as error:  # Whatever a contender raises is a wrong answer, and is counted.
            return {"error": f"{type(error).__name__}: {error}"[:300]}
        text = choice["message"].get("content") or ""
        notes = {name: choice.get(name, []) for name in ("conflicts", "confidences")}
        return {"text": text, "calls": calls, **notes}


def _version(name):
    return (
        source_version() if name == "strictcall" else importlib.metadata.version("llama-cpp-python")
    )


def source_version():
    """Our own replies are kept for as long as our source stays the same."""
    files = sorted(Path(strictcall.__file__).parent.rglob("*.py"))
    return digest(b"".join(file.read_bytes() for file in files))[:8]


def digest(data):
    return hashlib.sha256(data).hexdigest()[:24]
