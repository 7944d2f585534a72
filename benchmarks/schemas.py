"""Scores the schema compiler on MaskBench: python -m benchmarks.schemas schemas.jsonl.gz

`compile` holds each schema's grammar against its labelled instances, on the starter model's
vocabulary. `generate` samples from a random-weight model, the worst that there can be.
"""

import argparse
import contextlib
import gzip
import itertools
import json
import random
import re
import statistics
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import jsonschema
import jsonschema_rs

import strictcall
from strictcall.schema import schema_of
from strictcall.schema.check.cursor import at
from tests.support.tiny import CHATML, write_tiny_model


def read(path, count):
    """One case at a time, so that the garbage collector has no data set to walk."""
    with gzip.open(path) as file:
        lines = file.readlines()
    if count:
        lines = random.Random(0).sample(lines, min(count, len(lines)))
    return map(json.loads, lines)


def generator_for(model, case):
    return strictcall.Generator(model, strictcall.JsonSchema(case["schema"], closed=False))


def broken_keywords(schema, value):
    errors = jsonschema_rs.iter_errors(schema, value, validate_formats=True)
    keywords, waiting = set(), list(errors)
    while waiting:
        error = waiting.pop()
        keywords.add(error.schema_path[-1])
        waiting += (inner for branch in getattr(error.kind, "context", ()) for inner in branch)
    return keywords


def orders(value, shapes):
    """The value with its keys in the order of each of the shapes that may describe it."""
    if not isinstance(value, dict | list):
        yield value
        return
    for shape in shapes:
        if isinstance(value, list) and shape.type == "array":
            steps = range(len(value))
        elif isinstance(value, dict) and shape.type == "object":
            ranks = {member.name: rank for rank, member in enumerate(shape.members)}
            if not all(member.name in value for member in shape.members if member.required):
                continue
            steps = sorted(value, key=lambda name: ranks.get(name, len(ranks)))
        else:
            continue
        parts = [
            list(orders(value[step], [it for part in at(shape, step) for it in part.shapes]))
            for step in steps
        ]
        for chosen in itertools.islice(itertools.product(*parts), 200):
            yield dict(zip(steps, chosen, strict=True)) if isinstance(value, dict) else list(chosen)


def some_order_allowed(generator, case, value):
    shapes = schema_of(case["schema"], closed=False).root.shapes
    return any(generator.allows(json.dumps(it, ensure_ascii=False)) for it in orders(value, shapes))


def score_compiling(path, count):
    counts, times = Counter(), []
    with strictcall.Model(strictcall.starter_model()) as model:
        strictcall.Generator(model, bool)  # Reads the vocabulary, which happens once per model.
        for case in read(path, count):
            counts["schemas"] += 1
            start = time.process_time()
            try:
                generator = generator_for(model, case)
            except strictcall.StrictCallError as error:
                print(f"{case['id']}: {error!s:.200}")
                continue
            times.append(1000 * (time.process_time() - start))
            named = {check.keyword for check in generator.checked_after}
            usable = exact = order_only = True
            for test in case["tests"]:
                allowed = generator.allows(json.dumps(test["data"], ensure_ascii=False))
                if test["valid"]:
                    usable &= allowed
                    order_only &= allowed or some_order_allowed(generator, case, test["data"])
                elif allowed:
                    exact = False
                    if not named & broken_keywords(case["schema"], test["data"]):
                        counts["unannounced"] += 1
                        print(f"{case['id']}: an invalid instance is allowed, unannounced")
            counts.update(compiled=1, usable=int(usable), exact=int(usable and exact))
            if not usable:
                counts["reordered"] += order_only
                why = "keys out of order" if order_only else "refuses a valid instance"
                print(f"{case['id']}: {why}")
    print(f"{counts['schemas']} schemas")
    ordered = counts["schemas"] - counts["reordered"]
    print(f"{ordered} of them have no valid instance that is refused only for its key order")
    print(f"compiled: {counts['compiled'] / counts['schemas']:.2%}")
    for name in ("usable", "exact"):
        print(
            f"{name}: {counts[name] / counts['schemas']:.2%}, of those {counts[name] / ordered:.2%}"
        )
    print(f"invalid instances allowed and not named by checked_after: {counts['unannounced']}")
    p99 = statistics.quantiles(times, n=100)[98]
    print(f"compile, CPU ms: median {statistics.median(times):.1f}, p99 {p99:.0f}")


def random_model(folder):
    """Its template cuts messages short: it cannot read, and a schema may overflow its context."""
    template = CHATML.replace("message.content", "message.content[:200]")
    assert template != CHATML
    path = write_tiny_model(Path(folder) / "tiny.gguf", template=template)
    return strictcall.Model(path, n_threads=1)


def score_generating(path, count, max_tokens):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, random_model(folder) as model:
        for seed, case in enumerate(read(path, count or 500)):
            try:
                value = generator_for(model, case)(
                    "Go.", temperature=1, seed=seed, max_tokens=max_tokens, on_length="close"
                )
            except strictcall.StrictCallError as error:
                counts["raised"] += 1
                print(f"{case['id']}: {type(error).__name__}: {error!s:.200}", flush=True)
                continue
            # Python's jsonschema shares no code with ours, but cannot read every pattern.
            valid = jsonschema_rs.is_valid(case["schema"], value, validate_formats=True)
            checker = jsonschema.validators.validator_for(case["schema"])(case["schema"])
            with contextlib.suppress(re.error):
                valid = valid and checker.is_valid(value)
            counts["valid" if valid else "invalid"] += 1
            if not valid:
                print(f"{case['id']}: invalid: {json.dumps(value):.300}", flush=True)
    print(f"valid {counts['valid']}, invalid {counts['invalid']}, raised {counts['raised']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="lines of id, schema and tests, gzipped")
    parser.add_argument("--part", choices=["compile", "generate"], help="default: both")
    parser.add_argument("--count", type=int, help="a seeded sample; default: all, and 500")
    parser.add_argument("--max-tokens", type=int, default=512, help="each token is one byte")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The result was shortened")
    if arguments.part != "generate":
        score_compiling(arguments.data, arguments.count)
    if arguments.part != "compile":
        score_generating(arguments.data, arguments.count, arguments.max_tokens)


if __name__ == "__main__":
    main()
