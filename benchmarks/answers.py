"""Scores the answers of strictcall and its peers, and writes the tables of docs/accuracy.md.

python -m benchmarks.answers DATA

DATA is a folder that holds snips.jsonl.gz, and BFCL cases in files named bfcl*.jsonl.gz.
"""

import argparse
import contextlib
import itertools
import json
import math
import statistics
from pathlib import Path

import strictcall
from benchmarks import bfcl, intervals, peers, questions, records, report, snips
from benchmarks.askers import ASKERS, Asker
from strictcall.engine.placement.hardware import available_cpus
from strictcall.models.starter import cache_folder

PAGE = report.DOCS / "accuracy.md"
OURS, SERVER = "strictcall", "llama-server"
# These take the longest, so they are asked the first quarter of the cases.
_QUARTERED = ("llama-cpp-python", (SERVER, questions.DEFAULT_WAY))


def score_snips(askers, arguments):
    cases = snips.load(arguments.data / "snips.jsonl.gz", arguments.half)[: arguments.snips]
    counts, rows = {}, []
    for way, question in questions.SNIPS_WAYS.items():
        for name, asker in askers.items():
            own = _share(name, cases, way)
            # Neighbours then share their schema, whose prompt is evaluated once.
            grouped = sorted(own, key=lambda case: case["intent"])
            asker.ask([question(case, name) for case in grouped], f"SNIPS, {name}")
            replies = asker.ask([question(case, name) for case in own], "")
            scored = [
                snips.counts(_values(it), case) for it, case in zip(replies, own, strict=True)
            ]
            counts[name, way] = scored
            flagged = [
                any(it["path"] == f"/{slot}" for it in reply["conflicts"])
                for reply, case in zip(replies, own, strict=True)
                for slot, value in _values(reply).items()
                if snips.counts({slot: value}, case)[0]
            ]
            figures = [str(len(own)), intervals.resampled(snips.f1, scored), _errors(replies)]
            rows.append([name, way, *figures, intervals.share(flagged) if name == OURS else ""])
    header = ["", "Asked as", "Cases", "Slot F1", "Errors", "Right values with a conflict"]
    table = report.table(header, sorted(rows, key=lambda row: list(ASKERS).index(row[0])))
    theirs = [scored for (name, _), scored in counts.items() if name == SERVER]
    if theirs and OURS in askers:
        ours = counts[OURS, questions.DEFAULT_WAY]
        ahead = intervals.lead(snips.f1, ours, max(theirs, key=snips.f1))
        table += f"\n\nThe default, less {SERVER}'s better way: {ahead}."
    return table


def score_bfcl(askers, arguments):
    categories = questions.bfcl_cases(sorted(arguments.data.glob("bfcl*.jsonl.gz")), arguments.bfcl)
    replies, right = {name: [] for name in askers}, {}
    for category, cases in sorted(categories.items()):
        for name, asker in askers.items():
            own = _share(name, cases)
            given = asker.ask(list(map(questions.choosing, own)), f"{category}, {name}")
            replies[name] += given
            right.setdefault(category, {})[name] = [
                "error" not in reply and bfcl.is_right(reply["calls"], case["answers"])
                for reply, case in zip(given, own, strict=True)
            ]
    right["All"] = {name: [it for row in right.values() for it in row[name]] for name in askers}
    rows = [[name, *map(intervals.share, row.values())] for name, row in right.items()]
    rows.append(["Errors", *map(_errors, replies.values())])
    notes = []
    if OURS in askers:
        pairs = zip(replies[OURS], right["All"][OURS], strict=True)
        flagged = [bool(reply["conflicts"]) for reply, is_right in pairs if is_right]
        notes.append(f"Right answers with a conflict: {intervals.share(flagged)}.")
    if askers.keys() >= {OURS, SERVER}:
        ahead = intervals.lead(statistics.fmean, right["All"][OURS], right["All"][SERVER])
        notes.append(f"Points ahead of {SERVER}: {ahead}.")
    return "\n\n".join([report.table(["", *askers], rows), "\n".join(notes)]).strip()


def score_records(askers, arguments):
    cases = list(records.records(arguments.records, arguments.half))
    rows = []
    for name, asker in askers.items():
        own = sorted(_share(name, cases), key=lambda case: case.kind.__name__)
        asked = [questions.in_schema(it.kind.model_json_schema(), it.text, name) for it in own]
        values = map(_values, asker.ask(asked, f"Records, {name}"))
        stated, absent = zip(*map(records.outcomes, values, own), strict=True)
        rows.append([name, *(intervals.share([*itertools.chain(*it)]) for it in (stated, absent))])
    return report.table(["", "Stated values that are right", "Absent values left empty"], rows)


_COMPARED = {"snips": score_snips, "bfcl": score_bfcl, "records": score_records}


def _share(name, cases, way=None):
    quartered = name in _QUARTERED or (name, way) in _QUARTERED
    return cases[: math.ceil(len(cases) / 4)] if quartered else cases


def _values(reply):
    """The object that a reply gives, in either way. It is empty if there is none."""
    with contextlib.suppress(KeyError, ValueError):
        value = reply["calls"][0][1] if reply["calls"] else json.loads(reply["text"])
        return value if isinstance(value, dict) else {}
    return {}


def _errors(replies):
    return str(sum("error" in reply for reply in replies))


def main():
    parts = list(_COMPARED)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--only", nargs="+", default=list(ASKERS), choices=ASKERS)
    parser.add_argument("--half", default="held-out", choices=["held-out", "tuning"])
    parser.add_argument("--snips", type=int, default=350, help="cases")
    parser.add_argument("--bfcl", type=int, default=100, help="cases of each category")
    parser.add_argument("--records", type=int, default=60, help="cases")
    parser.add_argument("--server", help="a llama-server to use, in place of building one")
    parser.add_argument("--threads", type=int, default=available_cpus())
    parser.add_argument("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    server = arguments.server or (SERVER in arguments.only and str(peers.llama_server(folder)))
    path = strictcall.starter_model("granite")
    with contextlib.ExitStack() as stack:
        askers = {
            name: Asker(name, path, arguments.threads, server, folder) for name in arguments.only
        }
        for asker in askers.values():
            stack.callback(asker.close)
        for part in arguments.parts:
            report.publish(f"granite {part}", _COMPARED[part](askers, arguments), PAGE)


if __name__ == "__main__":
    main()
