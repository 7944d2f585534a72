"""Runs whole tasks through agents, and writes the table of docs/agents.md.

python -m benchmarks.tasks

The table is written only for all contenders on granite, and on the held-out half or more.
"""

import argparse
import contextlib
import json
import statistics
from pathlib import Path

from tqdm import tqdm

import strictcall
from benchmarks import intervals, peers, report
from benchmarks.askers import digest, source_version
from benchmarks.tasks.agents import AGENTS, SERVER
from benchmarks.tasks.cases import HALVES, HELD_OUT, KINDS, TASKS, TUNING
from benchmarks.tasks.episode import Episode
from strictcall.engine.placement.hardware import available_cpus
from strictcall.models.starter import cache_folder

PAGE = report.DOCS / "agents.md"
_LABELS = {
    "langchain": "strictcall, `create_agent`",
    "llamaindex": "strictcall, `FunctionAgent`",
    SERVER: "llama-server, `create_agent`",
}


def outcomes_of(name, tasks, arguments):
    """Starts the contender only if there is a task whose outcome is not on disk."""
    path = strictcall.starter_model(arguments.model)
    version = digest(Path(arguments.server).read_bytes()) if name == SERVER else source_version()
    file = arguments.folder / f"tasks-{name}-{version[:8]}-{Path(path).stem}.jsonl"
    kept = dict(map(json.loads, file.read_text().splitlines() if file.exists() else ()))
    if new := [task for task in tasks if _key(task) not in kept]:
        agent = AGENTS[name](str(path), arguments.threads, arguments.server)
        with contextlib.closing(agent), file.open("a") as lines:
            for task in tqdm(new, name, disable=None):
                episode = Episode(task)
                kept[_key(task)] = outcome = episode.play(agent.conversation(episode))
                print(json.dumps([_key(task), outcome]), file=lines, flush=True)
    return [kept[_key(task)] for task in tasks]


def _key(task):
    """An outcome is kept for as long as its task and the code that plays it stay the same."""
    files = [Path(__file__).with_name(f"{it}.py") for it in ("agents", "domains", "episode")]
    return digest(repr(task).encode() + b"".join(file.read_bytes() for file in files))


def table(tasks, results):
    def column(outcomes):
        pairs = list(zip(tasks, outcomes, strict=True))
        kinds = [[it["done"] for task, it in pairs if task.kind == kind] for kind in KINDS]
        return [
            intervals.share([it["done"] for it in outcomes]),
            *(f"{sum(done)} of {len(done)}" for done in kinds),
            *(str(sum(it[count] for it in outcomes)) for count in ("harmful", "steps")),
            str(sum(bool(it["error"]) for it in outcomes)),
        ]

    names = ["Tasks done", *(f"- {kind}" for kind in KINDS), "Harmful calls", "Steps", "Errors"]
    rows = zip(names, *map(column, results.values()), strict=True)
    text = report.table(["", *(_LABELS[name] for name in results)], rows)
    done = {name: [it["done"] for it in outcomes] for name, outcomes in results.items()}
    if done.keys() >= {"langchain", SERVER}:
        ahead = intervals.lead(statistics.fmean, done["langchain"], done[SERVER])
        text += f"\n\nPoints ahead of {SERVER} in `create_agent`: {ahead}."
    return text


def show(name, tasks, outcomes):
    for task, outcome in zip(tasks, outcomes, strict=True):
        verdict = outcome["error"] or ("done" if outcome["done"] else "not done")
        print(f"{name}, {task.name}: {verdict}", *outcome["transcript"], sep="\n    ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--half", default=HELD_OUT, choices=[*HALVES, "both"])
    add("--only", nargs="+", default=list(AGENTS), choices=AGENTS)
    add("--tasks", nargs="+", help="parts of names, such as shop, limit or home-plain")
    add("--show", action="store_true", help="print the transcripts")
    add("--model", default="granite", help="a starter model")
    add("--server", help="a llama-server to use, in place of building one")
    add("--threads", type=int, default=available_cpus())
    add("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    tasks = [task for task in TASKS if arguments.half in (task.half, "both")]
    for part in arguments.tasks or ():
        if not any(part in task.name for task in tasks):
            parser.error(f"no task of that half has {part} in its name")
    if arguments.tasks:
        tasks = [task for task in tasks if any(part in task.name for part in arguments.tasks)]
    whole = set(arguments.only) == set(AGENTS) and not arguments.tasks and arguments.half != TUNING
    marker = "granite tasks" if whole and arguments.model == "granite" else None
    if marker:
        report.place_of(marker, PAGE)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if SERVER in arguments.only and not arguments.server:
        arguments.server = str(peers.llama_server(arguments.folder))
    results = {}
    for name in arguments.only:
        results[name] = outcomes_of(name, tasks, arguments)
        if arguments.show:
            show(name, tasks, results[name])
    report.publish(marker, table(tasks, results), PAGE)


if __name__ == "__main__":
    main()
