"""A batch keeps the engine full, and does not flood it."""

import asyncio
import json
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate

from tests.support.shop import Order

ORDER = Order(quantity=1, product="a", city="b")


class Meeting(BaseCallbackHandler):
    """Holds each call until `size` of them are under way."""

    raise_error = True

    def __init__(self, size):
        self._barrier = threading.Barrier(size, timeout=30)

    def on_chat_model_start(self, *_, **__):
        self._barrier.wait()


class Crowd(BaseCallbackHandler):
    run_inline = True
    now = most = 0

    def on_chat_model_start(self, *_, **__):
        self.now += 1
        self.most = max(self.most, self.now)

    def on_llm_end(self, *_, **__):
        self.now -= 1


@pytest.mark.parametrize("include_raw", [False, True])
def test_a_structured_batch_is_as_wide_as_the_engine(script, clever, monkeypatch, include_raw):
    monkeypatch.setattr(clever._client.runtime._engine, "sequences", 20)
    script.say(json.dumps(dict(ORDER)))
    model = clever.with_structured_output(Order, include_raw=include_raw)
    config = {"callbacks": [Meeting(40)]}
    chain = ChatPromptTemplate(["{text}"]) | model
    values = chain.batch([{"text": "Go"}] * 40, config)
    values += [value for _, value in model.batch_as_completed(["Go"] * 40, config)]
    assert [it["parsed"] if include_raw else it for it in values] == [ORDER] * 80


@pytest.mark.parametrize(("limit", "most"), [(None, 32), (5, 5)])
def test_an_async_batch_has_a_bounded_number_under_way(script, clever, limit, most):
    script.say("a")
    config = {"callbacks": [crowd := Crowd()], "max_concurrency": limit}
    assert [reply.text for reply in asyncio.run(clever.abatch(["Go"] * 50, config))] == ["a"] * 50
    assert crowd.most == most
