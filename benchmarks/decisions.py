"""Measures `Model.decide` on public labels, and writes the tables of docs/decisions.md.

python -m benchmarks.decisions DATA [--released CHECKOUT] [--model granite] [--parts intents ...]

The raw scores of labels are kept on disk by their prompt, so a larger run goes on from a smaller
one, and another correction or calibration needs no forward pass. `--tuning` takes other cases.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import strictcall
from benchmarks import intervals, report, snips
from benchmarks.askers import digest
from strictcall.messages import Reply, Timings, Usage
from strictcall.model import runtime_of
from strictcall.models.starter import cache_folder

PAGE = report.DOCS / "decisions.md"
INTENT = "What is the customer's intent?"
INTENTS, EXAMPLES_OF_A_LABEL, BINS = 15, 5, 5
WISHES = {
    "AddToPlaylist": "add something to a playlist",
    "BookRestaurant": "book a restaurant",
    "GetWeather": "know the weather",
    "PlayMusic": "play music",
    "RateBook": "rate a book",
    "SearchCreativeWork": "find a creative work",
    "SearchScreeningEvent": "find movie showtimes",
}
POINTS = ("zero", "one", "two", "three", "four", "five")
HEADER = ["", "Right", "Right in the surest third", "Calibration error"]
# It runs in the released checkout.
ENUM = """
import json, sys
from langchain_strictcall import ChatLlamaCpp
path, threads, instructions, labels, texts = json.load(sys.stdin)
fields = {"intent": {"type": "string", "enum": labels}}
schema = {"title": "Intent", "type": "object", "properties": fields, "required": ["intent"]}
with ChatLlamaCpp(model_path=path, n_threads=threads, temperature=0) as llm:
    asked = [[("system", instructions), ("user", text)] for text in texts]
    found = llm.with_structured_output(schema).batch(asked, return_exceptions=True)
print(json.dumps([it["intent"] if isinstance(it, dict) else repr(it) for it in found]))
"""


class Task(NamedTuple):
    question: dict
    cases: list
    examples: list | None = None


class Kept(dict):
    """A dict that a file keeps, by the digest of what was asked."""

    def __init__(self, file):
        super().__init__(map(json.loads, file.read_text().splitlines()) if file.exists() else ())
        self._file = file

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        with self._file.open("a") as file:
            print(json.dumps([key, value]), file=file)


def keeping_scores(model, kept):
    reply_to = runtime_of(model).reply_to

    def kept_reply(request):
        labels = request.candidates.texts
        asked = request.prompt[0].content, request.options.prefill, request.candidates.ends
        key = digest(json.dumps([asked, sorted(labels)]).encode())
        if key not in kept:
            kept[key] = dict(zip(labels, (yield from reply_to(request)).scores, strict=True))
        scores = tuple(kept[key][label] for label in labels)
        return Reply("", "", (), "stop", Usage(0, 0, 0), Timings(0, 0, 0, 0), "", scores=scores)

    return mock.patch.object(runtime_of(model), "reply_to", kept_reply)


def read(arguments, name):
    with gzip.open(arguments.data / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def requests(arguments, tuning=False):
    half = "tuning" if tuning or arguments.tuning else "held-out"
    return snips.load(arguments.data / "snips.jsonl.gz", half)


def choice(instructions, labels):
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(labels)}


def noul(instructions):
    return {"type": "noul", "instructions": instructions}


def banking_tasks(arguments):
    """Messages of the test split are reported. Examples and tuning use the other split."""
    messages = read(arguments, "banking77")

    def pairs(labels, split, part):
        own = [it for it in messages if it["split"] == split]
        return [
            (text, label)
            for label in labels
            for text in [it["text"] for it in own if it["answer"] == label][part]
        ]

    for number in range(arguments.sets):
        seed, split = (100 + number, "train") if arguments.tuning else (1 + number, "test")
        labels = random.Random(seed).sample(sorted({it["answer"] for it in messages}), INTENTS)
        cases = pairs(labels, split, slice(arguments.messages))
        examples = pairs(labels, "train", slice(-EXAMPLES_OF_A_LABEL, None))
        yield Task(choice(INTENT, labels), cases, examples)


def wish_tasks(arguments):
    """For each intent, four requests that have it and four that have another."""
    known = requests(arguments)
    for number, (intent, wish) in enumerate(WISHES.items()):
        own = [it for it in known if it["intent"] == intent][-4:]
        others = random.Random(number).sample([it for it in known if it["intent"] != intent], 4)
        cases = [(it["text"], it["intent"] == intent) for it in own + others]
        yield Task(noul(f"Does the user want to {wish}?"), cases)


def serving_task(arguments):
    """The 20 shortest cases of each answer that have tools, shown by name and description."""
    cases = []
    for case in read(arguments, "when2call"):
        tools = {it["function"]["name"]: it["function"]["description"] for it in case["tools"]}
        if tools and case["answer"] != "request_for_info":
            state = {"tools": tools, "request": case["messages"][-1]["content"]}
            cases.append((state, case["answer"] == "tool_call"))
    cases.sort(key=lambda it: len(json.dumps(it[0])))
    part = slice(20, 40) if arguments.tuning else slice(20)
    chosen = [it for truth in (True, False) for it in [c for c in cases if c[1] == truth][part]]
    return Task(noul("Can one of the tools serve the request?"), chosen)


def rating_task(arguments):
    def pairs(cases):
        rated = [(it["text"], it["answer"].get("rating_value", "")) for it in cases]
        points = {key: at for at, word in enumerate(POINTS) for key in (word, str(at))}
        return [(text, points[value] // 2) for text, value in rated if value in points]

    levels = ["low: 0 or 1 points", "middle: 2 or 3 points", "high: 4 or 5 points"]
    question = {"type": "score", "instructions": "How highly does the user rate the work?"}
    examples = pairs(requests(arguments, tuning=True))[-16:]
    return Task(question | {"criteria": levels}, pairs(requests(arguments))[:30], examples)


def distributions(model, task, *, taught=False):
    states, examples = [state for state, _ in task.cases], task.examples if taught else None
    found = [it["q"] for it in model.decide_batch(states, {"q": task.question}, examples=examples)]
    return [it.get("probabilities") or {True: it["noul"], False: 1 - it["noul"]} for it in found]


def outcomes(model, tasks, *, taught=False):
    """For each case, the highest probability and whether its label is right."""
    return [
        (max(found.values()), max(found, key=found.get) == right)
        for task in tasks
        for found, (_, right) in zip(
            distributions(model, task, taught=taught), task.cases, strict=True
        )
    ]


def row(name, found):
    """The calibration error is the mean gap of confidence and accuracy, over bins of equal size."""
    ranked = np.array(sorted(found, key=lambda it: -it[0]))
    error = sum(abs((it[:, 0] - it[:, 1]).sum()) for it in np.array_split(ranked, BINS))
    right = [bool(it) for it in ranked[:, 1]]
    shares = intervals.share(right), intervals.share(right[: len(right) // 3])
    return [name, *shares, f"{error / len(found):.2f}"]


def enum_outcomes(model, task, arguments):
    kept, labels = arguments.kept, list(task.question["criteria"])
    keys = {text: digest(json.dumps([ENUM, labels, text]).encode()) for text, _ in task.cases}
    if new := [text for text, key in keys.items() if key not in kept]:
        folders = [str(arguments.released.resolve() / it) for it in ("adapters", "integrations")]
        replies = subprocess.check_output(
            [sys.executable, "-c", ENUM],
            input=json.dumps([model.model_path, arguments.threads, INTENT, labels, new]),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
            text=True,
        )
        for text, label in zip(new, json.loads(replies), strict=True):
            kept[keys[text]] = label
    return [kept[keys[text]] == label for text, label in task.cases]


def intents(model, arguments):
    tasks = list(banking_tasks(arguments))
    ours = outcomes(model, tasks)
    rows, notes = [row("`decide`", ours)], []
    if arguments.released:
        theirs = [it for task in tasks for it in enum_outcomes(model, task, arguments)]
        rows.append(["`with_structured_output` with an enum", intervals.share(theirs), "", ""])
        ahead = intervals.lead(statistics.fmean, [right for _, right in ours], theirs)
        notes.append(f"Points ahead of the enum: {ahead}.")
    moved = 0
    for task in tasks:
        turned = task._replace(question=choice(INTENT, reversed(task.question["criteria"])))
        for one, other in zip(*(distributions(model, it) for it in (task, turned)), strict=True):
            moved = max(moved, *(abs(one[label] - other[label]) for label in one))
    notes.append(f"With the labels in reverse order, a probability moves by {moved:.3f} at most.")
    return f"{report.table(HEADER, rows)}\n\n{' '.join(notes)}"


def kinds(model, arguments):
    cases = [(it["text"], it["intent"]) for it in requests(arguments)[:42]]
    parts = {
        "Choice: SNIPS's 7 intents": [Task(choice("What does the user want?", WISHES), cases)],
        "Yes or no: a SNIPS request has a given intent": wish_tasks(arguments),
        "Yes or no: a When2Call request can be served": [serving_task(arguments)],
        "Score: a SNIPS rating on 3 levels": [rating_task(arguments)],
    }
    return report.table(HEADER, [row(name, outcomes(model, it)) for name, it in parts.items()])


def examples(model, arguments):
    parts = {
        "Banking77, {} examples": [next(banking_tasks(arguments))],
        "Ratings, {} examples": [rating_task(arguments)],
    }
    rows = [
        row(
            name.format(len(it[0].examples) if taught else "no"), outcomes(model, it, taught=taught)
        )
        for name, it in parts.items()
        for taught in (False, True)
    ]
    return report.table(HEADER, rows)


def cost(model, arguments):
    """No score is kept, and the states begin differently, so none is found in the cache."""
    scale = {"type": "score", "criteria": ["low", "middle", "high"]}
    questions = [
        choice("What kind of document is it?", ["contract", "invoice", "letter"]),
        noul("Does it name a governing law?"),
        scale | {"instructions": "How great is the risk for the signer?"},
        noul("Is one party an employee?"),
        choice("Whom does it bind?", ["one party", "both parties"]),
        noul("Does it forbid competing?"),
        scale | {"instructions": "How hard is it to read?"},
        noul("Does it mention money?"),
        choice("What language is it in?", ["English", "French", "German"]),
        noul("Does it have an end date?"),
    ]
    texts = (" ".join(it["text"].split()) for it in read(arguments, "contracts"))
    vocabulary, seconds = runtime_of(model).vocabulary, {}
    model.decide("Hi", {"q": noul("Is it short?")})
    for name, count in {"One": 1, "Ten, the first time": 10, "Ten, again": 10}.items():
        state = vocabulary.spell(model.tokenize(next(texts))[:1000]).decode(errors="ignore")
        began = time.process_time()
        model.decide(state, {str(at): it for at, it in enumerate(questions[:count])})
        seconds[name] = time.process_time() - began
    rows = [[name, f"{it:.1f}", f"{it / seconds['One']:.2f}"] for name, it in seconds.items()]
    return report.table(["Questions", "CPU seconds", "Times one"], rows)


def main():
    parts = {it.__name__: it for it in (intents, kinds, examples, cost)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="granite", help="a starter's name")
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--sets", type=int, default=4, help=f"of {INTENTS} intents")
    parser.add_argument("--messages", type=int, default=2, help="cases of each intent")
    parser.add_argument("--tuning", action="store_true", help="other cases, and no table is kept")
    parser.add_argument("--released", type=Path, help="a checkout of 71d2a87, for the enum")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with strictcall.Model(arguments.model, n_threads=arguments.threads) as model:
        arguments.kept = Kept(arguments.folder / f"decisions-{Path(model.model_path).stem}.jsonl")
        for part in arguments.parts:
            if part == "cost":
                table = cost(model, arguments)
            else:
                with keeping_scores(model, arguments.kept):
                    table = parts[part](model, arguments)
            place = f"{arguments.model} {part}"
            has_place = not arguments.tuning and f"<!-- {place} -->" in PAGE.read_text("utf-8")
            report.publish(place if has_place else None, table, PAGE)


if __name__ == "__main__":
    main()
