"""Measures one contender in its own process, and prints one JSON line per figure."""

import json
import sys
import time

from benchmarks import bfcl, workloads
from benchmarks.contenders import CONTENDERS


class DecodeClock:
    """Adds up the time that this process spends inside llama_decode."""

    def __init__(self):
        import llama_cpp

        self.seconds = 0.0
        self._decode = llama_cpp.llama_decode
        llama_cpp.llama_decode = self

    def __call__(self, *arguments):
        start = time.perf_counter()
        status = self._decode(*arguments)
        self.seconds += time.perf_counter() - start
        return status


def agent(contender):
    messages, answers = [], []
    for request, name in workloads.AGENT_TURNS:
        messages.append({"role": "user", "content": request})
        answers.append(contender.call(messages, workloads.AGENT_TOOLS, name))
        function = {"name": name, "arguments": json.dumps(answers[-1].calls[0][1])}
        call = {"id": f"call_{len(answers)}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
    return answers


def speed(contender):
    clock = DecodeClock()
    # The first request builds grammars and evaluates the system prompt, for everyone alike.
    contender.extract(workloads.orders(1, start=200)[0])
    runs = {"one": lambda: list(map(contender.extract, workloads.orders(16)))}
    if contender.concurrent:
        runs["eight"] = lambda: contender.extract_many(workloads.orders(16, start=16), 8)
        runs["batch"] = lambda: contender.extract_many(workloads.orders(64, start=32), 64)
    runs["text"] = lambda: [contender.write(story, 128) for story in workloads.STORIES]
    runs["agent"] = lambda: agent(contender)
    for name, run in runs.items():
        clock.seconds, start = 0.0, time.perf_counter()
        answers = run()
        seconds = time.perf_counter() - start
        for answer in answers if name in ("one", "eight", "batch") else ():
            workloads.Order.model_validate_json(answer.text)
        yield {
            "workload": name,
            "ms": seconds * 1000 / len(answers),
            "tokens": sum(answer.tokens for answer in answers) / len(answers),
            "decode_share": clock.seconds / seconds,
        }


def accuracy(contender, data, most):
    categories = bfcl.load(data)
    runs = [("forced", case) for case in categories["simple"]]
    if contender.chooses:
        runs += [
            (name, case)
            for name, cases in categories.items()
            for case in cases[:: max(1, len(cases) // most)][:most]
        ]
    for name, case in runs:
        forced = case["tools"][0]["function"]["name"] if name == "forced" else None
        try:
            calls = contender.call(case["messages"], case["tools"], forced).calls
        except Exception as error:
            yield {"workload": name, "right": False, "called": None, "error": repr(error)[:200]}
        else:
            right = bfcl.is_right(list(calls), case["answers"])
            yield {"workload": name, "right": right, "called": bool(calls)}


def main():
    job = json.loads(sys.argv[1])
    contender = CONTENDERS[job["name"]](job["model"], job["threads"], job["server"])
    try:
        rows = accuracy(contender, job["bfcl"], job["most"]) if job["bfcl"] else speed(contender)
        for row in rows:
            print(json.dumps(row), flush=True)
    finally:
        contender.close()


if __name__ == "__main__":
    main()
