"""Runs strictcall and its peers in turn, then writes the tables and chart of docs/performance.md.

python -m benchmarks.compare --bfcl bfcl.jsonl.gz
"""

import argparse
import contextlib
import json
import random
from pathlib import Path
from subprocess import PIPE, Popen

from tqdm import tqdm

from benchmarks import bfcl, peers, report
from benchmarks.contenders import CONTENDERS
from strictcall.engine.hardware import available_cpus
from strictcall.starter import cache_folder, converted

_COUNTS = {"one": 32, "eight": 4, "batch": 2, "text": 16, "agent": 2}


def speed_steps():
    """Each workload is spread over the whole run, so that its times compare with the others'."""
    steps = [(name, number) for name, count in _COUNTS.items() for number in range(count)]
    return [("warm-up", 0), *sorted(steps, key=lambda step: (step[1] + 0.5) / _COUNTS[step[0]])]


def accuracy_steps(data, most):
    categories = bfcl.load(data)
    return [("forced", case) for case in categories["simple"]] + [
        (name, case)
        for name, cases in categories.items()
        for case in cases[:: max(1, len(cases) // max(1, most))][:most]
    ]


def take_turns(pythons, settings, steps, folder):
    """Everyone does a step before anyone does the next, since a machine's speed drifts."""
    rows = {name: [] for name in pythons}
    with contextlib.ExitStack() as stack:
        processes, shuffler = {}, random.Random(0)
        for step in steps:
            for name, python in shuffler.sample(list(pythons.items()), len(pythons)):
                log = folder / f"{name}.log"
                if name not in processes:
                    command = [python, "-m", "benchmarks.measure", json.dumps([name, *settings])]
                    errors = stack.enter_context(log.open("w"))
                    processes[name] = stack.enter_context(
                        Popen(command, stdin=PIPE, stdout=PIPE, stderr=errors, text=True)
                    )
                print(json.dumps(step), file=processes[name].stdin, flush=True)
                if not (line := processes[name].stdout.readline()):
                    raise SystemExit(f"{name} failed:\n{log.read_text()[-2000:]}")
                rows[name] += filter(None, [json.loads(line)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--bfcl", type=Path, help="BFCL cases; without them, only speed is measured"
    )
    parser.add_argument("--most", type=int, default=40, help="cases per category under auto")
    parser.add_argument("--parts", nargs="+", default=report.PARTS, choices=report.PARTS)
    parser.add_argument("--only", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--threads", type=int, default=available_cpus())
    parser.add_argument("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    # Everything is built first, so that nothing else runs during a timing.
    pythons = {name: peers.python_for(name, folder) for name in tqdm(arguments.only, "Installing")}
    server = str(peers.llama_server(folder)) if "llama-server" in arguments.only else None
    for part in arguments.parts:
        if part == "accuracy" and not arguments.bfcl:
            continue
        steps = (
            accuracy_steps(arguments.bfcl, arguments.most) if part == "accuracy" else speed_steps()
        )
        model = str(converted("Q8_0" if part == "accuracy" else part))
        rows = take_turns(pythons, [model, arguments.threads, server], tqdm(steps, part), folder)
        for name in pythons:
            report.results_file(folder, part, name).write_text(json.dumps(rows[name]))
    print(report.write(folder))


if __name__ == "__main__":
    main()
