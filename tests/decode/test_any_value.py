"""Whatever the model wants, in whatever place: the result is valid, and a stream gives the same."""

import json
import random

import jsonschema_rs
import pytest

import strictcall
from tests.chat import corpus
from tests.chat.replies import Writer, load
from tests.decode.test_converting import READINGS
from tests.decode.test_reporting import BENT
from tests.support.shop import user

SCHEMAS = [row[0] for row in (*BENT, *READINGS)]
VALUES = [*(row[1] for row in (*BENT, *READINGS)), None, {}, [], [[1]], 'é"\\\n', 1e300, "</x>"]


def case(draw):
    schemas = [draw.choice(SCHEMAS) for _ in range(3)]
    first, second, third = (draw.choice(VALUES) for _ in range(3))
    items = {"type": "array", "items": schemas[2], "maxItems": 3}
    properties = {"a": schemas[0], "ab": schemas[1], "list": items}
    required = [key for key in properties if draw.random() < 0.6]
    schema = {"type": "object", "properties": properties, "required": required}
    return schema, {"a": first, "ab": second, "list": [third, first]}


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "LFM2.5-VL", "google-gemma-4-31B-it"]
)
def test_random_wishes(script, tmp_path, name):
    model, draw = load(tmp_path, corpus.template(name)), random.Random(name)
    writer, finished = Writer(model, corpus.template(name)), 0
    for _ in range(COUNT := 6):
        schema, wanted = case(draw)
        tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
        script.say(writer.reply([("f", wanted)], tools=tools))
        options = {"tools": tools, "tool_choice": "f", "temperature": 0, "on_conflict": "allow"}
        options |= {"max_tokens": 250, "on_length": "close"}
        try:
            (choice,) = model.create_chat_completion(user("-1,200"), **options)["choices"]
        except strictcall.InvalidResultError:
            continue
        arguments = choice["message"]["tool_calls"][0]["function"]["arguments"]
        jsonschema_rs.validate(schema, json.loads(arguments), validate_formats=True)
        chunks = model.create_chat_completion(user("-1,200"), stream=True, **options)
        choices = [chunk["choices"][0] for chunk in chunks]
        parts = (part for it in choices for part in it["delta"].get("tool_calls", ()))
        assert "".join(part["function"]["arguments"] for part in parts) == arguments, wanted
        assert choices[-1].get("conflicts") == choice.get("conflicts")
        finished += 1
    assert finished > COUNT // 2
