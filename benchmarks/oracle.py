"""Holds each reply against the one that the same model writes with no grammar.

python -m benchmarks.oracle DATA [--model granite] [--released CHECKOUT] [--timed N]

With `--released`, the same requests also go to the source in that checkout, and with `--timed` the
two take turns on those that have no conflict.
"""

import argparse
import gzip
import importlib.util
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import strictcall
from benchmarks import bfcl, intervals, questions, report, snips
from benchmarks.askers import Asker, Ours
from benchmarks.contenders import MAX_TOKENS

PAGE = report.DOCS / "accuracy.md"


class Case(NamedTuple):
    id: str
    question: dict
    # From a reply to how many of its parts are right, how many it gave, and how many are due.
    counts: object


def cases(data, sizes, tuning):
    """By data set. The tuning cases are others than those that are reported."""

    def calls(case):
        return lambda reply: (bfcl.is_right(reply["calls"], case["answers"]), 1, 1)

    def slots(case):
        return lambda reply: snips.counts(json.loads(reply["text"]), case)

    def label(case):
        return lambda reply: (json.loads(reply["text"])["intent"] == case["answer"], 1, 1)

    by_category = questions.bfcl_cases(sorted(data.glob("bfcl*.jsonl.gz")), None).values()
    ordered = (all_[::-1] if tuning else all_[sizes.skip :] for all_ in by_category)
    chosen = [it for all_ in ordered for it in all_[: sizes.bfcl]]
    requests = snips.load(data / "snips.jsonl.gz", "tuning" if tuning else "held-out")
    with gzip.open(data / "banking77.jsonl.gz", "rt", encoding="utf-8") as lines:
        messages = [it for it in map(json.loads, lines) if (it["split"] == "train") == tuning]
    intent = {"enum": sorted({it["answer"] for it in messages}), "type": "string"}
    schema = {"type": "object", "properties": {"intent": intent}, "required": ["intent"]}
    random.Random(0).shuffle(messages)
    return {
        "BFCL": [Case(it["id"], questions.choosing(it), calls(it)) for it in chosen],
        "SNIPS": [
            Case(it["id"], questions.as_response_format(it, "strictcall"), slots(it))
            for it in requests[: sizes.snips]
        ],
        "Banking77": [
            Case(it["id"], questions.in_schema(schema, it["text"], "strictcall"), label(it))
            for it in messages[::-1][: sizes.banking]
        ],
    }


def counts(case, reply):
    try:
        return case.counts(reply)
    except (KeyError, ValueError):  # An error, or a reply that was cut off.
        return 0, 0, case.counts({"calls": [], "text": '{"intent": ""}'})[2]


def is_right(case, reply):
    right, given, due = counts(case, reply)
    return "error" not in reply and right == given == due


def serve(arguments, path):
    """Answers a line of questions at a time, with whichever source is on the path."""
    asker = Asker("strictcall", path, arguments.threads, None, arguments.folder)
    # That check departs from the model on purpose. The last release has none.
    has_check = importlib.util.find_spec("strictcall.strategies") is not None
    options, timed = {"check_invented": False} if has_check else {}, None
    for line in sys.stdin:
        message = json.loads(line)
        if "all" in message:
            replies = asker.ask([it | options for it in message["all"]], "replies")
            print(json.dumps(replies), flush=True)
            continue
        timed = timed or Ours(path, arguments.threads, None)
        started = time.perf_counter()
        timed.send({"temperature": 0, "max_tokens": MAX_TOKENS, **message["one"], **options})
        print(time.perf_counter() - started, flush=True)


class Source:
    """A process that runs the package of one checkout."""

    def __init__(self, checkout):
        folders = [checkout / "adapters", Path(__file__).parent.parent]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.oracle", *sys.argv[1:], "--serve"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.stdin.close()
        self._process.wait()


def against_released(name, own, replies, earlier):
    def score(some):
        return [counts(case, reply) for case, reply in zip(own, some, strict=True)]

    def measure(rows):
        return snips.f1(rows) if name == "SNIPS" else sum(row[0] for row in rows) / len(rows)

    pairs = [
        (case, new)
        for case, new, old in zip(own, replies, earlier, strict=True)
        if is_right(case, old)
    ]
    lost = [(case, new) for case, new in pairs if not is_right(case, new)]
    for case, reply in lost:
        print(f"Right before, and not now: {case.id} {reply!r:.500}")
    return [
        intervals.resampled(measure, score(earlier)),
        intervals.resampled(measure, score(replies)),
        f"{len(lost)} of {len(pairs)}",
        str(sum("error" in reply for _, reply in lost)),
    ]


def slowdown(sources, own, replies, most):
    plain = [case for case, it in zip(own, replies, strict=True) if not it.get("conflicts", True)]
    plain = random.Random(0).sample(plain, min(most, len(plain)))
    seconds = [0.0, 0.0]
    for turn, case in enumerate([plain[-1], *plain[:-1]]):
        for side in (0, 1) if turn % 2 else (1, 0):
            spent = sources[side].ask(one=case.question)
            seconds[side] += spent if turn else 0  # The first loads the model.
    return f"{seconds[0] / seconds[1]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="granite", help="a starter's name")
    parser.add_argument("--bfcl", type=int, default=10, help="cases of each category")
    parser.add_argument("--skip", type=int, default=0, help="cases of each category to leave out")
    parser.add_argument("--snips", type=int, default=220, help="cases")
    parser.add_argument("--banking", type=int, default=200, help="cases")
    parser.add_argument("--tuning", action="store_true", help="other cases, and no table is kept")
    parser.add_argument("--released", type=Path, help="a checkout to compare with")
    parser.add_argument("--timed", type=int, default=0, help="cases of each set to time")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--folder", type=Path, help="where replies are kept")
    parser.add_argument("--serve", help=argparse.SUPPRESS, nargs="?", const=True)
    parser.add_argument("--path", help="a GGUF to use in place of the starter")
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments, arguments.path)
    # The released source cannot import these.
    from benchmarks.unconstrained import Oracle
    from strictcall.models.starter import cache_folder

    arguments.folder = arguments.folder or cache_folder() / "benchmarks"
    arguments.folder.mkdir(parents=True, exist_ok=True)
    path = arguments.path or strictcall.starter_model(arguments.model)
    sys.argv += ["--path", path, "--folder", str(arguments.folder)]
    sources = [Source(it) for it in (Path(__file__).parent.parent, arguments.released) if it]
    header = ["", "Requests", *Oracle.VERDICTS]
    header += ["Score before", "Score now", "Right before, not now", "Errors among those"] * bool(
        arguments.released
    )
    header += ["Time, now / before"] * bool(arguments.timed)
    rows = []
    with Oracle(path, arguments.threads, arguments.folder) as oracle:
        for name, own in cases(arguments.data, arguments, arguments.tuning).items():
            if not own:
                continue
            replies, verdicts = oracle.compare(own)
            rows.append([name, str(len(own)), *(str(verdicts.count(it)) for it in Oracle.VERDICTS)])
            if arguments.released:
                earlier = sources[1].ask(all=[case.question for case in own])
                rows[-1] += against_released(name, own, replies, earlier)
            if arguments.timed:
                rows[-1].append(slowdown(sources, own, replies, arguments.timed))
    for source in sources:
        source.close()
    place = None if arguments.tuning else f"{arguments.model} oracle"
    return report.publish(place, report.table(header, rows), PAGE)


if __name__ == "__main__":
    main()
