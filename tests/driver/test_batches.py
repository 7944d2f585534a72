import _thread
import asyncio
import signal
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator

import strictcall
from strictcall import Choice, Generator, Regex
from tests.support.engine import endless, record_passes, wait_until_idle

PROMPTS = ["a", "word " * 9000, "b", [{"role": "nobody", "content": "c"}]]


async def test_a_failed_prompt_takes_its_own_place(tiny):
    generate = Generator(tiny, Choice([7]))
    for values in (
        generate.batch(iter(PROMPTS), return_exceptions=True),
        await generate.abatch(PROMPTS, return_exceptions=True),
    ):
        assert values[::2] == [7, 7]
        assert [(type(error), error.index) for error in values[1::2]] == [
            (strictcall.ContextOverflowError, 1),
            (strictcall.InvalidRequestError, 3),
        ]


async def test_a_raised_error_says_which_prompt_it_was_and_ends_the_rest(tiny):
    generate = Generator(tiny)
    with pytest.raises(strictcall.ContextOverflowError, match=r"prompts\[1\]") as raised:
        generate.batch(PROMPTS, **endless(tiny))
    with pytest.raises(strictcall.ContextOverflowError) as awaited:
        await generate.abatch(PROMPTS, **endless(tiny))
    assert raised.value.index == awaited.value.index == 1
    wait_until_idle(tiny)


def test_a_validators_own_error_has_its_index_too(tiny):
    def broken(value):
        raise KeyError(value)

    generate = Generator(tiny, Annotated[bool, AfterValidator(broken)])
    errors = generate.batch(["a", "b"], return_exceptions=True)
    assert [error.index for error in errors] == [0, 1]


@pytest.mark.parametrize("prompts", ["one string", {"a": "b"}, None])
def test_what_is_no_list_of_prompts_is_refused(tiny, prompts):
    with pytest.raises(strictcall.InvalidRequestError, match="list of prompts"):
        Generator(tiny).batch(prompts)


def test_a_bad_option_is_no_one_prompts_failure(tiny):
    with pytest.raises(strictcall.InvalidRequestError, match="Did you mean 'temperature'"):
        Generator(tiny).batch(["a"], return_exceptions=True, temprature=0)


def test_the_progress_bar_counts_prompts_and_is_off_by_default(tiny, capsys):
    generate = Generator(tiny, bool)
    assert generate.batch([]) == []
    generate.batch(["a", "b"])
    assert capsys.readouterr().err == ""
    generate.batch(PROMPTS, progress=True, return_exceptions=True)
    assert "4/4" in capsys.readouterr().err


def during_pass(model, monkeypatch, number, action):
    """Runs `action` in that forward pass, which then lasts until the returned event is set."""
    passes, resume = record_passes(model, monkeypatch), threading.Event()
    context = model._runtime._engine._worker._context
    decode = context.decode

    def interrupted(spans):
        if len(passes) == number - 1:
            action()
            assert resume.wait(60)
        return decode(spans)

    monkeypatch.setattr(context, "decode", interrupted)
    return passes, resume


@pytest.fixture
def interruptible():
    """A process that was started in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_a_batch_with_the_pass_under_way(tiny, monkeypatch, interruptible):
    passes, resume = during_pass(tiny, monkeypatch, 5, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        Generator(tiny).batch(["Go"] * 2000, return_exceptions=True, **endless(tiny))
    resume.set()
    wait_until_idle(tiny)
    assert len(passes) == 5
    assert Generator(tiny, Choice([7]))("Go") == 7


async def test_cancelling_a_batch_ends_its_work(tiny):
    task = asyncio.ensure_future(Generator(tiny).abatch(["Go"] * 2000, **endless(tiny)))
    await asyncio.sleep(0.1)
    task.cancel()
    await asyncio.wait([task])
    wait_until_idle(tiny)
    assert task.cancelled()


async def test_an_async_batch_costs_the_event_loop_nothing_per_prompt(tiny, monkeypatch):
    loop, calls = asyncio.get_running_loop(), []
    call_soon = loop.call_soon_threadsafe
    monkeypatch.setattr(
        loop, "call_soon_threadsafe", lambda *it, **more: calls.append(call_soon(*it, **more))
    )
    values = await Generator(tiny, Regex("[ab]")).abatch(["Go"] * 600)
    assert len(values) == 600
    assert len(calls) < 5
