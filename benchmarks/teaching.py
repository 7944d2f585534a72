"""Measures what examples and decisions gain, on intents of Banking77 and on SNIPS's slots.

python -m benchmarks.teaching DATA [--model granite] [--parts intents slots]
"""

import argparse
import gzip
import json
import random
from pathlib import Path

import strictcall
from benchmarks import intervals, report, snips
from benchmarks.answers import PAGE
from strictcall.examples import Examples

INTENTS, EXAMPLES_OF_A_LABEL = 15, 5


def intents(model, arguments):
    with gzip.open(arguments.data / "banking77.jsonl.gz", "rt", encoding="utf-8") as lines:
        messages = list(map(json.loads, lines))
    labels = random.Random(arguments.seed).sample(
        sorted({it["answer"] for it in messages}), INTENTS
    )

    def pairs(split, count):
        own = [it for it in messages if it["split"] == split]
        texts = {label: [it["text"] for it in own if it["answer"] == label] for label in labels}
        return [(text, {"intent": label}) for label in labels for text in texts[label][:count]]

    examples, cases = pairs("train", EXAMPLES_OF_A_LABEL), pairs("test", arguments.messages)
    schema = {"type": "object", "properties": {"intent": {"enum": labels}}, "required": ["intent"]}
    question = {
        "type": "choice",
        "instructions": "What is the customer's intent?",
        "criteria": dict.fromkeys(labels),
    }
    targets = {
        "An enum": strictcall.Generator(model, schema),
        "`decide`": lambda text: {"intent": model.decide(text, {"it": question})["it"]["choice"]},
        "The nearest example's label": lambda text: (
            Examples.of(examples).nearest(text, 1)[0].answer
        ),
        "An enum with examples": strictcall.Generator(model, schema, examples=examples),
    }
    rows = []
    for name, target in targets.items():
        outcomes = [case.outcome for case in strictcall.evaluate(target, cases).cases]
        rows.append([name, intervals.share([it == "right" for it in outcomes])])
    return report.table(["", "Right"], rows)


def slots(model, arguments):
    path = arguments.data / "snips.jsonl.gz"
    known, cases = snips.load(path, "tuning"), snips.load(path, "held-out")[: arguments.snips]
    counts = {"No examples": [], "50 examples of each schema": []}
    for intent in sorted({case["intent"] for case in cases}):
        own = [case for case in cases if case["intent"] == intent]
        examples = [(it["text"], it["answer"]) for it in known if it["intent"] == intent][:50]
        for scored, shown in zip(counts.values(), (None, examples), strict=True):
            generate = strictcall.Generator(model, snips.schema(own[0]), examples=shown)
            texts = [case["text"] for case in own]
            values = generate.batch(texts, temperature=0, max_tokens=256, return_exceptions=True)
            for value, case in zip(values, own, strict=True):
                scored.append(snips.counts(value if isinstance(value, dict) else {}, case))
    rows = [[name, str(len(it)), intervals.resampled(snips.f1, it)] for name, it in counts.items()]
    return report.table(["", "Cases", "Slot F1"], rows)


def main():
    parts = {"intents": intents, "slots": slots}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="granite", help="a starter's name")
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--messages", type=int, default=5, help="cases of each intent")
    parser.add_argument("--seed", type=int, default=1, help="which intents are drawn")
    parser.add_argument("--snips", type=int, default=56, help="cases")
    arguments = parser.parse_args()
    with strictcall.Model(arguments.model, seed=0) as model:
        for part in arguments.parts:
            is_kept = (arguments.model, part) == ("granite", "slots")
            report.publish(
                "granite slots" if is_kept else None, parts[part](model, arguments), PAGE
            )


if __name__ == "__main__":
    main()
