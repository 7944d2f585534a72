"""Runs strictcall and its peers in turn, on any GGUF and on the device that llama.cpp finds.

python -m benchmarks.compare --model model.gguf
"""

import argparse
import contextlib
import json
import math
import os
import random
import sys
from pathlib import Path
from subprocess import PIPE, Popen

from tqdm import tqdm

from benchmarks import peers, report
from benchmarks.contenders import CONTENDERS, CONTEXT, Setup
from strictcall.engine.placement.hardware import available_cpus
from strictcall.models.starter import cache_folder, starter_model

_COUNTS = {
    "one": 32,
    "eight": 4,
    "batch": 2,
    "load": 2,
    "documents": 2,
    "agent": 2,
    "text": 16,
    "sampled": 16,
}
_WARM_UPS = 3
_SERVERS = [name for name in CONTENDERS if name.startswith("llama-server")]


def speed_steps(workloads, scale):
    """Each workload is spread over the whole run, so that its times compare with the others'."""
    counts = {name: math.ceil(_COUNTS[name] * scale) for name in workloads}
    steps = [(name, number) for name, count in counts.items() for number in range(count)]
    steps.sort(key=lambda step: (step[1] + 0.5) / counts[step[0]])
    return [*(("warm-up", number) for number in range(_WARM_UPS)), *steps]


def take_turns(pythons, setup, steps, arguments):
    """Everyone does a step before anyone does the next, since a machine's speed drifts."""
    rows = {name: [] for name in pythons}
    with contextlib.ExitStack() as stack:
        processes, shuffler = {}, random.Random(0)
        for step in tqdm(steps, disable=None):
            for name, python in shuffler.sample(list(pythons.items()), len(pythons)):
                log = arguments.folder / f"{name}.log"
                if name not in processes:
                    command = [python, "-m", "benchmarks.measure", json.dumps([name, *setup])]
                    pipes = {
                        "stdin": PIPE,
                        "stdout": PIPE,
                        "stderr": stack.enter_context(log.open("w")),
                    }
                    environment = _environment(arguments.baseline if name == "baseline" else None)
                    process = Popen(command, env=environment, text=True, **pipes)
                    processes[name] = stack.enter_context(process)
                print(json.dumps(step), file=processes[name].stdin, flush=True)
                if not (line := processes[name].stdout.readline()):
                    raise SystemExit(f"{name} failed:\n{log.read_text()[-2000:]}")
                rows[name] += filter(None, [json.loads(line)])
    return rows


def _environment(checkout):
    folders = [str(checkout / name) for name in ("adapters", "integrations")] if checkout else []
    folders += filter(None, [os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", help="a GGUF; the default is the starter model")
    add("--only", nargs="+", default=["strictcall", *_SERVERS], choices=CONTENDERS)
    add("--workloads", nargs="+", default=["one", "eight", "batch", "text"], choices=_COUNTS)
    add("--scale", type=float, default=1, help="the share of each workload's steps, up to 1")
    add("--threads", type=int, default=available_cpus())
    add("--context", type=int, default=CONTEXT, help="the peers' context")
    add("--llama-server", help="a binary to use; without it, one is built")
    add("--baseline", type=Path, help="another checkout of strictcall, to run as well")
    add("--one-by-one", action="store_true", help="where memory does not hold everyone at once")
    add("--fixed-order", action="store_true", help="for a model that writes one fixed order")
    add("--table", help="the table of docs/performance.md to rewrite")
    add("--chart", action="store_true", help="also draw docs/performance.svg")
    add("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.baseline and not (arguments.baseline / "adapters/strictcall").is_dir():
        parser.error(f"{arguments.baseline} is no checkout of strictcall")
    if "baseline" in arguments.only and not arguments.baseline:
        parser.error("the baseline needs --baseline")
    if arguments.table:
        report.place_of(arguments.table)
    return arguments


def main():
    arguments = parse_arguments()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    # Everything is built first, so that nothing else runs during a timing.
    pythons = {name: peers.python_for(name, folder) for name in arguments.only}
    if arguments.baseline:
        pythons["baseline"] = sys.executable
    server = arguments.llama_server
    if not server and any(name in pythons for name in _SERVERS):
        server = str(peers.llama_server(folder))
    model = arguments.model or starter_model()
    setup = Setup(model, arguments.threads, server, arguments.context, arguments.fixed_order)
    steps = speed_steps(arguments.workloads, arguments.scale)

    results = {}
    for group in [dict([it]) for it in pythons.items()] if arguments.one_by_one else [pythons]:
        results |= take_turns(group, setup, steps, arguments)
        (folder / "results.json").write_text(json.dumps(results))
    report.publish(arguments.table, report.speed(results))
    if arguments.chart:
        report.chart(results)


if __name__ == "__main__":
    main()
