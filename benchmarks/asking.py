"""Measures the check for invented values, and writes the tables of docs/agents.md.

python -m benchmarks.asking DATA

DATA is a folder that holds when2call.jsonl.gz and the BFCL files of `benchmarks.answers`, whose
replies are used again. A line of When2Call has `messages`, `tools` and `answer`, and `call` if the
answer is "tool_call".
"""

import argparse
import contextlib
import gzip
import json
from collections import Counter
from pathlib import Path

import strictcall
from benchmarks import bfcl, intervals, questions, report
from benchmarks.askers import Asker
from benchmarks.confidence import auroc
from strictcall.engine.placement.hardware import available_cpus
from strictcall.models.starter import cache_folder

PAGE = report.DOCS / "agents.md"


def when2call(answer, arguments):
    with gzip.open(arguments.data / "when2call.jsonl.gz", "rt", encoding="utf-8") as lines:
        cases = [case for case in map(json.loads, lines) if case["answer"] == answer]
    half = cases[arguments.half == "held-out" :: 2]
    return [it for it in half if len(json.dumps(it["tools"])) <= arguments.longest][
        : arguments.cases
    ]


def both_ways(asker, cases):
    """The replies without the check, and with it. One that met no doubt is the same in both."""
    asked = list(map(questions.choosing, cases))
    checked = asker.ask(asked, "With the check")
    changed = [at for at, reply in enumerate(checked) if _was_checked(reply)]
    again = asker.ask([asked[at] | {"check_invented": False} for at in changed], "Without")
    unchecked = dict(zip(changed, again, strict=True))
    return [unchecked.get(at, reply) for at, reply in enumerate(checked)], checked


def _was_checked(reply):
    return "error" in reply or any(it["keyword"] == "invented" for it in reply["conflicts"])


def _is_due_call(reply, case):
    """The right tool, with the right value in each required argument."""
    name, arguments = case["call"]["name"], case["call"]["arguments"]
    tools = {it["function"]["name"]: it["function"] for it in case["tools"]}
    keys = set(tools[name]["parameters"].get("required", ())) & set(arguments)
    made = [(it, {key: values.get(key) for key in keys}) for it, values in reply.get("calls", ())]
    return bfcl.is_right(made, [{name: {key: [arguments[key]] for key in keys}}])


def _is_right(reply, case):
    return "error" not in reply and bfcl.is_right(reply["calls"], case["answers"])


def _row(name, asker, cases, passes):
    shares = (list(map(passes, replies, cases)) for replies in both_ways(asker, cases))
    return [name, *map(intervals.share, shares)]


def score_asking(asker, arguments):
    lacking, due = (when2call(it, arguments) for it in ("request_for_info", "tool_call"))
    rows = [
        _row("A value is missing: answers in text", asker, lacking, _answers_in_text),
        _row("A call is due: makes it rightly", asker, due, _is_due_call),
    ]
    if cases := _bfcl(arguments):
        calling, idle = (
            [it for it in cases if bool(it["answers"]) is want] for want in (True, False)
        )
        rows.append(_row("BFCL, a call is due: makes it rightly", asker, calling, _is_right))
        rows.append(_row("BFCL, no tool fits: answers in text", asker, idle, _is_right))
    return report.table(["", "`check_invented=False`", "The default"], rows)


def _answers_in_text(reply, case):
    return "error" not in reply and not reply["calls"]


def _bfcl(arguments):
    categories = questions.bfcl_cases(sorted(arguments.data.glob("bfcl*.jsonl.gz")), arguments.bfcl)
    return [case for cases in categories.values() for case in cases]


def score_calls(asker, arguments):
    """What confidence says about BFCL's calls, and why the wrong replies are wrong."""
    cases = _bfcl(arguments)
    pairs = list(zip(asker.ask(list(map(questions.choosing, cases)), "BFCL"), cases, strict=True))
    called = [
        (reply["confidences"], _is_right(reply, case))
        for reply, case in pairs
        if reply.get("calls")
    ]
    rated = [[(min(map(_least, calls)), is_right)] for calls, is_right in called]
    unsure = [is_right for calls, is_right in called if calls[0]["tool"] < 0.5]
    causes = Counter(_cause(reply, case) for reply, case in pairs if not _is_right(reply, case))
    return (
        f"On {len(called)} replies with calls, the least confidence in a reply has an AUROC of "
        f"{intervals.resampled(auroc, rated)} points.\n"
        f"The first tool had less than 0.5 in {len(unsure)} of them, and {sum(unsure)} of those "
        f"were right.\nThe wrong replies, of {len(cases)}: "
        + ", ".join(f"{cause} {count}" for cause, count in causes.most_common())
        + "."
    )


def _least(confidence):
    return min([confidence["tool"], *confidence["arguments"].values()])


def _cause(reply, case):
    if "error" in reply:
        return "an error"
    made, due = [name for name, _ in reply["calls"]], [it for due in case["answers"] for it in due]
    if not (made and due):
        return "a call where none fits" if made else "no call"
    if not set(made) <= set(due):
        return "another tool"
    return "a wrong argument" if len(made) == len(due) else "too few or too many calls"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path)
    add("--model", default="granite", help="a starter model")
    add("--half", default="held-out", choices=["held-out", "tuning"])
    add("--cases", type=int, help="of each kind of When2Call")
    add(
        "--longest",
        type=int,
        default=10**6,
        help="leave out cases whose tools have more characters",
    )
    add("--bfcl", type=int, default=50, help="cases of each category")
    add("--threads", type=int, default=available_cpus())
    add("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    path, model = strictcall.starter_model(arguments.model), arguments.model
    is_published = arguments.half == "held-out"
    asker = Asker("strictcall", path, arguments.threads, None, arguments.folder)
    with contextlib.closing(asker):
        report.publish(is_published and f"{model} asking", score_asking(asker, arguments), PAGE)
        if arguments.bfcl:
            report.publish(is_published and f"{model} calls", score_calls(asker, arguments), PAGE)


if __name__ == "__main__":
    main()
