"""What a model writes with no grammar, and whether a reply means the same."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

import strictcall
from benchmarks.askers import digest, source_version
from benchmarks.contenders import CONTEXT, MAX_TOKENS
from strictcall import exact_json
from strictcall.chat.reply.lenient import read_document, read_name
from strictcall.coercion import is_same, means_absent
from strictcall.decode.checks.conflicts.probe import text_of
from strictcall.engine.job import Job
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request

# In logits. Passes of other shapes round Q8_0's sums differently by up to about this much.
NEAR_TIE = 0.5
_AT_ONCE = 10


class Oracle:
    VERDICTS = ("Same", "Reported", "No reading", "Near ties", "Unreported")

    def __init__(self, path, threads, folder):
        self._model = strictcall.Model(path, n_ctx=CONTEXT, n_threads=threads)
        stem = Path(path).stem
        self._files = [folder / f"{it}-{stem}.jsonl" for it in ("unconstrained", source_version())]
        self._written, self._replies = map(_load, self._files)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._model.close()

    def compare(self, cases):
        """Our replies and their verdicts. Prints each difference that a reply did not report."""
        replies, verdicts = [], []
        for start in tqdm(range(0, len(cases), _AT_ONCE)):
            # The two share the prompts' cache.
            some = cases[start : start + _AT_ONCE]
            tasks = [self._task(case.question) for case in some]
            plans = [task.step._plan for task in tasks]
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                replies += pool.map(self._reply, tasks)
            self._write(plans)
            for case, plan, reply in zip(some, plans, replies[start:], strict=True):
                tokens = self._written[_key(plan)]
                text = "".join(piece for piece, _ in tokens)
                verdicts.append(verdict := self._verdict(plan, tokens, text, reply))
                if verdict != "Same":
                    print(f"{verdict}: {case.id}\n  free {text!r:.600}\n  ours {reply!r:.900}")
        return replies, verdicts

    def _task(self, question):
        fields = {"temperature": 0, "max_tokens": MAX_TOKENS, **question}
        request = parse_request(parse_messages(fields.pop("messages")), fields)
        return self._model._runtime.prepare(request)

    def _reply(self, task):
        key = _key(task.step._plan)
        if key not in self._replies:
            try:
                reply = task.run()
                self._replies[key] = {
                    "conflicts": [conflict.as_dict() for conflict in reply.conflicts],
                    "text": reply.text,
                    "calls": [[it.name, json.loads(it.arguments)] for it in reply.tool_calls],
                    "raw": reply.raw_text,
                }
            except strictcall.StrictCallError as error:
                self._replies[key] = {"error": f"{type(error).__name__}: {error}"}
            _append(self._files[1], key, self._replies[key])
        return self._replies[key]

    def _write(self, plans):
        """Keeps each token's text, and its lead over the second best."""
        new = {_key(plan): (plan, queue.SimpleQueue()) for plan in plans}
        new = {key: it for key, it in new.items() if key not in self._written}
        for plan, steps in new.values():
            options, random = plan.request.options, np.random.default_rng(0)
            job = Job(plan.rendered.prompt, MAX_TOKENS, options, random, steps.put, top_logprobs=2)
            plan.engine.submit(job)
        for key, (plan, steps) in new.items():
            tokens, end = [], None
            while end is None:
                step = steps.get()
                tokens, end = tokens + step.tokens, step.end
            self._written[key] = [
                (text_of(plan.vocabulary, [it]), it.alternatives[0][1] - it.alternatives[1][1])
                for it in tokens
            ]
            _append(self._files[0], key, self._written[key])

    def _verdict(self, plan, tokens, text, reply):
        if "error" in reply or reply["conflicts"]:
            return "Reported"
        text = text.encode(errors="surrogateescape").decode(errors="replace")
        try:
            own = _meaning(plan, text, ended=len(tokens) < MAX_TOKENS)
            ours = json.loads(reply["text"]) if plan.request.output else reply["calls"]
        except ValueError:
            return "No reading"
        if _agree(own, ours, plan.conventions):
            return "Same"
        return "Near ties" if _lead_at_parting(tokens, reply) < NEAR_TIE else "Unreported"


def _load(file):
    return dict(map(json.loads, file.read_text().splitlines() if file.exists() else ()))


def _append(file, key, value):
    with file.open("a") as lines:
        lines.write(exact_json.dumps([key, value]) + "\n")


def _key(plan):
    return digest(json.dumps(plan.rendered.prompt).encode())


def _meaning(plan, text, *, ended):
    """The answer's value, or the calls. Raises `ValueError` if the text has neither."""
    request, dialect, conversation = plan.request, plan.dialect, plan.literal_text
    if request.output:
        root = read_document(text, 0, request.output, None, conversation, ended=ended)
        if root.kind != "object" or not root.closed:
            raise ValueError("no object")
        return exact_json.plain(root.value)
    tools, calls, at = {tool.name: tool for tool in request.tools}, [], 0
    while name := read_name(text, at, dialect, list(tools)):
        if name not in tools:
            return calls if name == "reply" else [*calls, [name, None]]
        at = text.index(name, at) + len(name)
        at += len(dialect.call_open.partition("{name}")[2])
        root = read_document(text, at, tools[name].schema, dialect, conversation, ended=ended)
        if not root.closed:
            raise ValueError("a call is cut off")
        calls, at = [*calls, [name, exact_json.plain(root.value)]], root.end
    return calls


def _agree(own, ours, conventions):
    """Null and a word for it are one value, and so are two spellings of a number or a label."""
    if isinstance(own, dict) and isinstance(ours, dict):
        return all(_agree(own.get(key), ours.get(key), conventions) for key in own | ours)
    if isinstance(own, list) and isinstance(ours, list):
        pairs = zip(own, ours, strict=False)
        return len(own) == len(ours) and all(_agree(*pair, conventions) for pair in pairs)
    if isinstance(ours, list) and not isinstance(own, dict):
        return _agree([] if means_absent(own) else [own], ours, conventions)
    return own == ours or is_same(own, ours, conventions)


def _lead_at_parting(tokens, reply):
    """How sure the model was where the reply leaves its text, layout aside.

    That is at its first token that the reply lacks, or at the one before, if the reply has a
    longer token in that one's place.
    """

    def essence(text):
        return "".join(char for char in text if char.isalnum() or char in ",]}")

    written, before = essence(reply["raw"]), float("inf")
    for piece, lead in tokens:
        if not written.startswith(essence(piece)):
            return min(lead, before)
        written, before = written[len(essence(piece)) :], lead
    return float("inf")
