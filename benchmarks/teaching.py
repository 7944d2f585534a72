"""Measures what examples gain, and writes the tables of docs/examples.md.

python -m benchmarks.teaching DATA [--parts intents receipts ...] [--server LLAMA_SERVER]

DATA holds banking77.jsonl.gz, receipts.jsonl.gz and snips.jsonl.gz. Each reply is kept on disk.
"""

import argparse
import functools
import itertools
import random
import statistics
import time
from pathlib import Path

import strictcall
from benchmarks import intervals, labelled, report, snips
from benchmarks.askers import source_version
from benchmarks.bfcl import plain
from benchmarks.saved_replies import LARGER, SERVER, Replies
from strictcall.evaluation.comparison import key_of
from strictcall.evaluation.statistics import threshold_for
from strictcall.example_answers import checked_answers
from strictcall.examples import MAX_EXAMPLES, Examples
from strictcall.messages import Request
from strictcall.models.starter import cache_folder
from strictcall.outputs.types import as_output
from strictcall.strategies.example_labels import label_votes
from strictcall.strategies.examples import FEW, NEAREST

PAGE = report.DOCS / "examples.md"
_SPLITS = 1000


def intents(replies, data):
    groups = _intent_tasks(data)
    ways = {
        "No examples": lambda task: _right(replies.to(task, taught=False)),
        **_WITHOUT_A_MODEL,
        "**With examples**": lambda task: _right(replies.to(task)),
    }
    return _shares(ways, groups)


def vote(replies, data):
    """It needs no model, so it takes every test message."""
    groups = {
        "10 sets of 15 intents": [labelled.intents(data, 15, None, seed) for seed in range(1, 11)],
        "All 77 intents": [labelled.intents(data, 77, None)],
    }
    return _shares(_WITHOUT_A_MODEL, groups)


def receipts(replies, data):
    task, rows = labelled.receipts(data, 2, 16), []
    for name, taught in (("No examples", False), ("**2 examples**", True)):
        found = replies.to(task, taught=taught)
        errors = sum("error" in it for it in found)
        rows.append([name, str(errors), intervals.share(_right_fields(found))])
    return report.table(["", "Receipts that raise", "Fields right"], rows)


def slots(replies, data):
    tasks, rows = labelled.slots(data, 50, 42), []
    for name, taught in (("No examples", False), ("50 examples of each schema", True)):
        counts = _slot_counts(it for task in tasks for it in replies.to(task, taught=taught))
        rows.append([name, str(len(counts)), intervals.resampled(snips.f1, counts)])
    return report.table(["", "Cases", "Slot F1"], rows)


def server(replies, data):
    """llama-server is given the schema, and all the examples as chat turns."""
    tasks = {
        "One set of 15 intents": (labelled.intents(data, 15, 45, seed=1), _right),
    }
    rows = [
        [name, *(intervals.share(score(it)) for it in (replies.to(task), replies.to(task, SERVER)))]
        for name, (task, score) in tasks.items()
    ]
    return report.table(["Right, with examples", "strictcall", SERVER], rows)


def larger(replies, data):
    def f1(found):
        return intervals.resampled(snips.f1, _slot_counts(found))

    sets = {
        "15 intents, 5 examples of each": (
            [labelled.intents(data, 15, 8, seed=1)],
            lambda found: intervals.share(_right(found)),
        ),
        "Slot F1 on 6 requests of one schema, 6 examples": (labelled.slots(data, 6, 42)[:1], f1),
        "Fields of 4 receipts, 2 examples": (
            [labelled.receipts(data, 2, 4)],
            lambda found: intervals.share(_right_fields(found)),
        ),
    }
    rows = []
    for name, (tasks, score) in sets.items():
        ways = ([replies.to(it, LARGER, taught=taught) for it in tasks] for taught in (False, True))
        rows.append([name, *(score([*itertools.chain(*found)]) for found in ways)])
    return report.table(["", "No examples", "With examples"], rows)


def threshold(replies, data):
    tasks = itertools.chain(*_intent_tasks(data).values())
    found = [it for task in tasks for it in replies.to(task)]
    scored = [(it.get("confidence", 0), it["got"] == it["expected"]) for it in found]
    half, draw, checks = len(scored) // 2, random.Random(0), []
    for _ in range(_SPLITS):
        draw.shuffle(scored)
        if chosen := threshold_for(0.95, scored[:half], half):
            checks.append([right for it, right in scored[half:] if it >= chosen.confidence])
    precisions = [statistics.mean(kept) for kept in checks if kept]
    rows = [
        ["Cases", str(len(scored))],
        ["Splits whose first half shows a threshold", f"{len(checks):,} of {_SPLITS:,}"],
    ]
    if precisions:
        coverage = statistics.mean(map(len, checks)) / (len(scored) - half)
        rows += [
            ["Share of the other half that it keeps, on average", f"{coverage:.0%}"],
            ["Share of those that are right, on average", f"{statistics.mean(precisions):.1%}"],
            ["Splits in which at least 90% are", f"{sum(it >= 0.9 for it in precisions):,}"],
        ]
    return report.table(["A threshold for 95%", ""], rows)


def cost(replies, data):
    task = labelled.intents(data, 77, 100)
    generate = strictcall.Generator(
        replies.started("granite"), task.schema, examples=task.examples[:FEW]
    )
    usages = [generate.result(text).usage for text, _ in task.cases[:6]]
    new = statistics.mean(it.prompt_tokens - it.cached_tokens for it in usages[1:])
    whole = statistics.mean(it.prompt_tokens for it in usages[1:])
    mixed = itertools.islice(itertools.product(task.examples, repeat=2), 0, None, 14)
    pairs = [(f"{first[0]} {second[0]}", first[1]) for first, second in mixed]
    many = Examples.of(pairs[:MAX_EXAMPLES])
    many.index_by()
    began = time.thread_time()
    for text, _ in task.cases:
        many.nearest(text, NEAREST)
    each = (time.thread_time() - began) / len(task.cases)
    rows = [
        [
            f"Prompt tokens evaluated with {FEW} examples, after the first request",
            f"{new:.0f} of {whole:.0f}",
        ],
        [f"CPU time to choose among {len(many):,}", f"{1000 * each:.1f} ms"],
    ]
    return report.table(["For each input", ""], rows)


def _intent_tasks(data):
    return {
        "One set of 15 intents": [labelled.intents(data, 15, 45, seed=1)],
        "All 77 intents": [labelled.intents(data, 77, 45)],
    }


def _shares(ways, groups):
    def cell(way, tasks):
        return intervals.share([it for task in tasks for it in way(task)])

    rows = [[name, *(cell(way, it) for it in groups.values())] for name, way in ways.items()]
    return report.table(["Right", *groups], rows)


def _right(found):
    return [it["got"] == it["expected"] for it in found]


def _right_fields(found):
    return [
        key_of(it["got"].get(key), plain) == key_of(value, plain)
        for it in found
        for key, value in it["expected"].items()
    ]


def _slot_counts(found):
    return [snips.counts(it["got"], {"answer": it["expected"]}) for it in found]


def _right_by_nearest(task):
    examples = Examples.of(task.examples)
    return [examples.nearest(text, 1)[0].answer == answer for text, answer in task.cases]


def _right_by_vote(task):
    examples, request = Examples.of(task.examples), Request((), output=as_output(task.schema))
    answers, right = checked_answers(examples, request.output), []
    for text, answer in task.cases:
        similarities = functools.partial(examples.similarities, text)
        (found,) = label_votes(request, examples, answers, text, similarities)
        right.append(max(found.shares, key=found.shares.get) == answer[found.key])
    return right


_WITHOUT_A_MODEL = {
    "The nearest example's label": _right_by_nearest,
    "The vote alone": _right_by_vote,
}


def main():
    measures = (intents, vote, slots, receipts, server, larger, threshold, cost)
    parts = {it.__name__: it for it in measures}
    kept = cache_folder() / "benchmarks" / f"teaching-{source_version()}.jsonl"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--server", help="a llama-server to use; without it, one is built")
    parser.add_argument(
        "--replies", type=Path, default=kept, help="default: one file for each state of the source"
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        report.place_of(part, PAGE)
    with Replies(arguments.replies, arguments.threads, arguments.server) as replies:
        for part in arguments.parts:
            report.publish(part, parts[part](replies, arguments.data), PAGE)


if __name__ == "__main__":
    main()
