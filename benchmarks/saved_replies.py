"""Runs a `labelled.Task` on strictcall or llama-server, and keeps each reply on disk."""

import contextlib
import functools
import json

import strictcall
from benchmarks import peers, questions
from benchmarks.askers import digest
from benchmarks.contenders import LlamaServer
from strictcall.generator import results_of

SMALL, LARGER, SERVER = "granite", "smollm2-1.7b", "llama-server"
_OPTIONS = {"temperature": 0, "max_tokens": 256}
_BATCH = 15


class Replies(contextlib.ExitStack):
    """Starts a model only for a case that it has not answered before."""

    def __init__(self, file, threads, server):
        super().__init__()
        self._file, self._threads, self._server = file, threads, server
        self._file.parent.mkdir(parents=True, exist_ok=True)
        lines = self._file.read_text().splitlines() if self._file.exists() else ()
        self._saved = dict(map(json.loads, lines))
        self.started = functools.cache(self._start)

    def to(self, task, name=SMALL, *, taught=True):
        """For each case, its `expected` answer, what it `got`, and the `confidence` of that."""
        examples = task.examples if taught else None
        shared = digest(json.dumps([name, task.schema, examples]).encode())
        keys = {text: digest(f"{shared}{text}".encode()) for text, _ in task.cases}
        new = [case for case in task.cases if keys[case[0]] not in self._saved]
        ask = _from_server if name == SERVER else _from_us
        for start in range(0, len(new), _BATCH):
            some = new[start : start + _BATCH]
            replies = ask(self.started(name), task.schema, examples, [text for text, _ in some])
            for (text, _), reply in zip(some, replies, strict=True):
                self._saved[keys[text]] = reply
                with self._file.open("a") as file:
                    print(json.dumps([keys[text], reply]), file=file)
        return [self._saved[keys[text]] | {"expected": answer} for text, answer in task.cases]

    def _start(self, name):
        threads = self._threads
        if name != SERVER:
            # The receipts are Malaysian, and write the day first.
            return self.enter_context(strictcall.Model(name, n_threads=threads, locale="en-MY"))
        binary = self._server or str(peers.llama_server(self._file.parent))
        server = LlamaServer(str(strictcall.starter_model(SMALL)), threads, binary, 8192)
        return self.enter_context(contextlib.closing(server))


def _from_us(model, schema, examples, texts):
    outcomes = dict(
        results_of(strictcall.Generator(model, schema, examples=examples), texts, _OPTIONS)
    )
    for _, result in sorted(outcomes.items()):
        if isinstance(result, Exception):
            yield {"got": {}, "error": f"{type(result).__name__}: {result}"}
            continue
        yield {
            "got": json.loads(result.text),
            "confidence": result.fields[""].confidence,
            "prompt": result.usage.prompt_tokens,
            "cached": result.usage.cached_tokens,
        }


def _from_server(server, schema, examples, texts):
    turns = [
        {"role": role, "content": content}
        for text, answer in examples
        for role, content in (("user", text), ("assistant", json.dumps(answer)))
    ]
    for text in texts:
        question = questions.in_schema(schema, text, SERVER)
        question["messages"][1:1] = turns
        written = server.send(question | _OPTIONS)["choices"][0]["message"]["content"]
        try:
            yield {"got": json.loads(written)}
        except ValueError:
            yield {"got": {}, "error": written}
