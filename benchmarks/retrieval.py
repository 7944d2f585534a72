"""`max_tools` on the pooled tools of the Berkeley Function Calling Leaderboard (Gorilla project).

    python -m benchmarks.retrieval bfcl.jsonl.gz bfcl-more.jsonl.gz [--ranker embedder] [--calls 60]

It prints how often every tool that a case needs is shown, what choosing costs, and with --calls,
how often the model's calls are right.
"""

import argparse
import json
import random
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import strictcall
from benchmarks import bfcl
from strictcall.strategies.select_tools import select_tools
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request


def name_of(tool):
    return tool["function"]["name"]


def needed(case):
    return {name for answer in case["answers"] for name in answer}


def pooled(cases):
    """One tool for each name: those of the simple cases, and then the others in random order."""
    simple = [case for case in cases if case["id"].startswith("simple")]
    others = random.Random(0).sample(cases, len(cases))
    tools = {}
    for case in simple + sorted(others, key=lambda case: not case["answers"]):
        for tool in case["tools"]:
            tools.setdefault(name_of(tool), tool)
    return list(tools.values())


def shown(case, tools, **options):
    request = parse_request(parse_messages(case["messages"]), {"tools": tools, **options})
    return {tool.name for tool in select_tools(request).tools}


def recall(cases, tools, counts, ranker):
    names, hits = set(map(name_of, tools)), defaultdict(lambda: defaultdict(list))
    parsed = parse_request((), {"tools": tools}).tools
    for case in cases:
        for count in counts if case["answers"] and needed(case) <= names else ():
            found = needed(case) <= shown(case, parsed, max_tools=count, tool_ranker=ranker)
            hits[case["id"].rpartition("_")[0]][count].append(found)
    for category, by_count in hits.items():
        shares = (f"{count}: {statistics.mean(it):.1%}" for count, it in by_count.items())
        print(f"  {category} ({len(by_count[counts[0]])} cases) at {', '.join(shares)}")


def cost(model, cases, tools, ranker):
    """CPU time, from the tools as dicts to the ten that are shown, and on to the prompt."""
    options = {"max_tools": 10, "tool_ranker": ranker}
    for label, work in {
        "reading and choosing": lambda case: shown(case, tools, **options),
        "with the prompt": lambda case: model.tokenize_chat(case["messages"], tools, **options),
    }.items():
        times = []
        for case in cases:
            start = time.process_time()
            work(case)
            times.append((time.process_time() - start) * 1000)
        later = sorted(times[1:])
        print(
            f"  {label}: first {times[0]:.0f} ms, then a median of {statistics.median(later):.1f} "
            f"ms and a 95th percentile of {later[len(later) * 95 // 100]:.1f} ms"
        )


def right_calls(model, cases, tools, **options):
    def is_right(case):
        reply = model.create_chat_completion(
            case["messages"],
            tools=tools or case["tools"],
            temperature=0,
            max_tokens=200,
            on_conflict="allow",
            **options,
        )
        made = (call["function"] for call in reply["choices"][0]["message"].get("tool_calls", ()))
        calls = [(call["name"], json.loads(call["arguments"])) for call in made]
        return bfcl.is_right(calls, case["answers"])

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(is_right, cases))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", default="granite")
    parser.add_argument("--ranker", help="an embedding or reranking model; default: BM25")
    parser.add_argument("--calls", type=int, default=0, help="how many simple cases to run")
    arguments = parser.parse_args()
    cases = [case for path in arguments.data for some in bfcl.load(path).values() for case in some]
    simple = [case for case in cases if case["id"].startswith("simple")]
    ranker = strictcall.Model(arguments.ranker) if arguments.ranker else None
    every = pooled(cases)
    tools = random.Random(0).sample(every[:500], 500)
    with strictcall.Model(arguments.model, vocab_only=not arguments.calls) as model:
        if arguments.calls:
            fair = [case for case in simple if all(tool in tools for tool in case["tools"])]
            chosen = random.Random(0).sample(fair, arguments.calls)
            among = right_calls(model, chosen, tools, max_tools=10, tool_ranker=ranker)
            print(f"Right calls of {len(chosen)}, with max_tools=10 of 500: {among}", flush=True)
            own = right_calls(model, chosen, None)
            print(f"Right calls of {len(chosen)}, given the right tool alone: {own}")
            return
        print("500 tools")
        cost(model, simple[:100], tools, ranker)
    recall(cases, tools, (1, 5, 10, 20), ranker)
    if not ranker:
        print(f"All {len(every)} tools")
        recall(cases, every, (10,), ranker)


if __name__ == "__main__":
    main()
