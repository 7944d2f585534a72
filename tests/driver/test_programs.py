"""The driver and the strategies, with no engine."""

import dataclasses
import functools
import warnings

import pytest

from strictcall import ConflictError, driver
from strictcall.driver import Task, complete
from strictcall.messages import (
    Conflict,
    Message,
    Reply,
    Request,
    TextDelta,
    Timings,
    ToolCall,
    Usage,
)
from strictcall.strategies.reply import reply_to


def reply(text="", calls=(), conflicts=()):
    timings = Timings(1, 0, 0.0, 0.0)
    return Reply(text, "", calls, "stop", Usage(1, 1, 0), timings, text, conflicts=conflicts)


class Echo:
    """Replies with its prompt. "fail" is an error, and "wait" never ends."""

    prompt_tokens = 1

    def __init__(self, request, log=None):
        self.request, self._log = request, [] if log is None else log

    def start(self, caller):
        self._log.append(f"start {self.request.prompt}")
        if self.request.prompt != "wait":
            caller.deliver(self.request.prompt)

    def feed(self, message):
        if message == "fail":
            raise ValueError("failed")
        if message:
            yield from (TextDelta(message), reply(message))

    def is_slow(self, message):
        return False

    def cancel(self):
        self._log.append(f"end {self.request.prompt}")


def longest_of_two(ask, request):
    """A whole strategy."""
    requests = (dataclasses.replace(request, prompt=request.prompt * n) for n in (1, 2))
    best = max((yield [ask(it) for it in requests]), key=lambda it: len(it.text))
    yield TextDelta(best.text)
    return best


def task(prompt="ab"):
    return Task(longest_of_two(complete, Request(prompt)), Echo)


async def test_a_new_strategy_runs_in_every_way():
    def texts(event):
        return [event.text]

    assert task().run().text == (await task().arun()).text == "abab"
    assert list(task().stream(texts)) == [it async for it in task().astream(texts)] == ["abab"] * 2
    many = [functools.partial(task, prompt) for prompt in ("a", "fail", "b")]
    done = dict(driver.as_completed(many))
    assert (done[0].text, str(done[1]), done[2].text) == ("aa", "failed", "bb")
    taken = {}
    await driver.for_each_completed(many, taken.__setitem__)
    assert taken.keys() == done.keys()


def test_a_failure_ends_the_programs_beside_it_and_can_be_caught():
    def program():
        try:
            yield [complete(Request("wait")), complete(Request("fail"))]
        except ValueError:
            return (yield []), (yield Request("again")).text

    log = []
    assert Task(program(), lambda it: Echo(it, log)).run() == ([], "again")
    assert log.index("end wait") < log.index("start again")


def test_closing_a_stream_cancels_all_its_tasks():
    log = []
    tasks = [Task(complete(Request(it)), lambda it: Echo(it, log)) for it in ("wait", "a")]
    stream = driver.stream_all(tasks, lambda event, index: [index])
    assert next(stream) == 1
    stream.close()
    assert "end wait" in log and all(it.done for it in tasks)


def test_results_in_order_take_their_tasks_only_as_needed():
    taken = []
    tasks = (taken.append(n) or Task(complete(Request(f"n{n}")), Echo) for n in range(10_000))
    results = driver.in_order(tasks, 4)
    assert [next(results).text for _ in range(3)] == ["n0", "n1", "n2"]
    assert len(taken) < 10


def test_a_warning_points_at_the_caller_or_fails_its_own_task():
    def program():
        yield UserWarning("look")
        return (yield Request("a"))

    with pytest.warns(UserWarning, match="look") as caught:
        Task(program(), Echo).run()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        done = dict(driver.as_completed([Task(program(), Echo), task()]))
    assert (type(done[0]), done[1].text) == (UserWarning, "abab")


def test_a_bent_call_is_told_and_a_second_one_raises():
    conflict = Conflict("/amount", 250, 100, "maximum", 0, True, "too much", in_action=True)
    bent = reply(calls=(ToolCall("1", "refund", '{"amount": 100}'),), conflicts=(conflict,))
    program = reply_to(Request((Message("user", "Refund 250"),)))
    first = next(program)
    second = program.send(bent)
    assert second.prompt[1].tool_calls[0].arguments == '{"amount": 250}'
    assert "too much" in second.prompt[2].content and second.began == first.began
    with pytest.raises(ConflictError, match="250"):
        program.send(bent)
