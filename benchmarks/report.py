"""Turns saved results into the tables and the chart of docs/performance.md."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.contenders import CONTENDERS

DOCS = Path(__file__).parent.parent / "docs"
QUANTISATIONS = ["Q8_0", "Q4_0"]
PARTS = [*QUANTISATIONS, "accuracy"]
_SPEED = {
    "one": "One at a time",
    "eight": "8 at once",
    "batch": "Batch of 64",
    "agent": "Agent turn",
}
_ACCURACY = ["forced", "simple", "multiple", "parallel", "irrelevance"]


def results_file(folder, part, name):
    return folder / f"{part}-{name}.json"


def write(folder):
    results = {
        part: {
            name: json.loads(file.read_text())
            for name in CONTENDERS
            if (file := results_file(folder, part, name)).exists()
        }
        for part in PARTS
    }
    tables = {part: _speed(part, results[part]) for part in QUANTISATIONS if results[part]}
    if results["accuracy"]:
        tables["accuracy"] = _accuracy(results["accuracy"])
    page = DOCS / "performance.md"
    text = page.read_text()
    for part, table in tables.items():
        text = re.sub(rf"(?s)(?<=<!-- {part} -->\n).*?(?=<!-- end -->)", f"{table}\n", text)
    page.write_text(text)
    if results["Q8_0"]:
        _chart(results["Q8_0"])
    return "\n\n".join(tables.values())


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _figures(steps):
    totals = defaultdict(Counter)
    for step in steps:
        totals[step["workload"]].update({key: step[key] for key in step.keys() - {"workload"}})
    totals.pop("warm-up")
    for total in totals.values():
        # Only the valid replies' share: one that ran on to the limit would make a peer look slow.
        total["length"] = total["valid_tokens"] / total["valid_replies"]
        total["ms"] = total["seconds"] * 1000 * total["length"] / total["tokens"]
    return dict(totals)


def _speed(part, results):
    rows = []
    for name, steps in results.items():
        figures = _figures(steps)
        cells = [
            f"{row['ms']:,.0f} ({row['length']:.0f})" if (row := figures.get(key)) else "-"
            for key in _SPEED
        ]
        text, share = figures["text"], figures["one"]["decode_seconds"] / figures["one"]["seconds"]
        cells += [f"{text['ms'] / text['length']:.1f}", f"{share:.0%}" if share else "-"]
        invalid = sum(row["replies"] - row["valid_replies"] for row in figures.values())
        rows.append([name, *cells, str(invalid)])
    others = ["Free text, per token", "In `llama_decode`", "Invalid objects"]
    return _table([part, *_SPEED.values(), *others], rows)


def _accuracy(results):
    def share(rows, test):
        return f"{sum(map(test, rows)) / len(rows):.1%}" if rows else "-"

    lines = []
    for name, rows in results.items():
        groups = {key: [row for row in rows if row["workload"] == key] for key in _ACCURACY}
        right = [share(group, lambda row: row["right"]) for group in groups.values()]
        should = [row for key in _ACCURACY[1:4] for row in groups[key]]
        calls = share(should, lambda row: row["called"] is True)
        lines.append([name, *right[:4], calls, right[4], str(sum("error" in row for row in rows))])
    header = [
        "Forced",
        "Simple",
        "Multiple",
        "Parallel",
        "Calls when it should",
        "Holds back",
        "Errors",
    ]
    return _table(["", *header], lines)


def _chart(results):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    bars = {
        name + ("" if workload == "one" else ", 8 at once"): row["ms"]
        for name, steps in results.items()
        for workload, row in _figures(steps).items()
        if workload in ("one", "eight")
    }
    names = sorted(bars, key=bars.get, reverse=True)
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6feb" if name.startswith("strictcall") else "#9198a1" for name in names]
    axes.bar_label(
        axes.barh(names, [bars[name] for name in names], color=colours), fmt="%.0f", padding=3
    )
    axes.set_xlabel("Milliseconds per six-field object, Q8_0")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
