"""Scores the schema compiler on MaskBench: python -m benchmarks.schemas schemas.jsonl.gz

`compile` holds each schema's grammar against its labelled instances, on the starter model's
vocabulary. `generate` samples from a random-weight model, the worst that there can be.
"""

import argparse
import contextlib
import gzip
import json
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import jsonschema
import jsonschema_rs

import strictcall
from tests.support.tiny import write_tiny_model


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
            usable = exact = True
            for test in case["tests"]:
                allowed = generator.allows(json.dumps(test["data"], ensure_ascii=False))
                if test["valid"]:
                    usable &= allowed
                elif allowed:
                    exact = False
                    if not named & broken_keywords(case["schema"], test["data"]):
                        counts["unannounced"] += 1
                        print(f"{case['id']}: an invalid instance is allowed, unannounced")
            counts.update(compiled=1, usable=int(usable), exact=int(usable and exact))
    print(f"{counts['schemas']} schemas")
    for name in ("compiled", "usable", "exact"):
        print(f"{name}: {counts[name] / counts['schemas']:.2%}")
    print(f"invalid instances allowed and not named by checked_after: {counts['unannounced']}")
    p99 = statistics.quantiles(times, n=100)[98]
    print(f"compile, CPU ms: median {statistics.median(times):.1f}, p99 {p99:.0f}")


def score_generating(path, count, max_tokens):
    counts = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        strictcall.Model(write_tiny_model(Path(folder) / "tiny.gguf"), n_threads=1) as model,
    ):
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
    parser.add_argument("--max-tokens", type=int, default=1024, help="each token is one byte")
    arguments = parser.parse_args()
    if arguments.part != "generate":
        score_compiling(arguments.data, arguments.count)
    if arguments.part != "compile":
        score_generating(arguments.data, arguments.count, arguments.max_tokens)


if __name__ == "__main__":
    main()
