"""Runs one contender in its own process. Each line of input is a step, and gets a line of JSON."""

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


def agent(contender, number):
    messages, answers, tools = [], [], workloads.agent_tools(number)
    for request, name in workloads.AGENT_TURNS:
        messages.append({"role": "user", "content": request})
        answers.append(contender.call(messages, tools, name))
        function = {"name": name, "arguments": json.dumps(answers[-1].calls[0][1])}
        call = {"id": f"call_{len(answers)}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
    return answers


def is_order(answer):
    try:
        workloads.Order.model_validate_json(answer.text)
    except ValueError:
        return False
    return True


def answers_to(contender, workload, number):
    """No two steps have a message in common."""
    match workload:
        case "warm-up":
            return [contender.extract(*workloads.orders(1, start=500))]
        case "one":
            return [contender.extract(*workloads.orders(1, start=number))]
        case "eight" if contender.concurrent:
            return contender.extract_many(workloads.orders(16, start=32 + 16 * number), 8)
        case "batch" if contender.concurrent:
            return contender.extract_many(workloads.orders(64, start=96 + 64 * number), 64)
        case "text":
            return [contender.write(workloads.story(number), 64)]
        case "agent":
            return agent(contender, number)
    return []


def speed(contender, clock, workload, number):
    clock.seconds, start = 0.0, time.perf_counter()
    answers = answers_to(contender, workload, number)
    seconds = time.perf_counter() - start
    valid = answers if workload in ("text", "agent") else list(filter(is_order, answers))
    return answers and {
        "seconds": seconds,
        "decode_seconds": clock.seconds,
        "replies": len(answers),
        "tokens": sum(answer.tokens for answer in answers),
        "valid_replies": len(valid),
        "valid_tokens": sum(answer.tokens for answer in valid),
    }


def accuracy(contender, workload, case):
    forced = case["tools"][0]["function"]["name"] if workload == "forced" else None
    if not (forced or contender.chooses):
        return None
    try:
        calls = contender.call(case["messages"], case["tools"], forced).calls
    except Exception as error:
        return {"right": False, "called": None, "error": repr(error)[:200]}
    return {"right": bfcl.is_right(list(calls), case["answers"]), "called": bool(calls)}


def main():
    name, *settings = json.loads(sys.argv[1])
    # Peers print, and only results may reach the pipe.
    results, sys.stdout = sys.stdout, sys.stderr
    contender, clock = CONTENDERS[name](*settings), DecodeClock()
    try:
        for workload, given in map(json.loads, sys.stdin):
            if isinstance(given, dict):
                row = accuracy(contender, workload, given)
            else:
                row = speed(contender, clock, workload, given)
            print(json.dumps(row and {"workload": workload, **row}), file=results, flush=True)
    finally:
        contender.close()


if __name__ == "__main__":
    main()
