"""Checks that no grammar can make are enforced by sampling the failed value again."""

import json
import threading

import pytest
from pydantic import BaseModel, field_validator, model_validator

import strictcall
from strictcall import Generator, JsonSchema, Model
from tests.support.generic import call
from tests.support.shop import user
from tests.support.tiny import ARCHITECTURES, write_tiny_model

TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
THREADS = []


class Parcel(BaseModel):
    note: str
    boxes: int

    @field_validator("boxes")
    @classmethod
    def even(cls, boxes):
        THREADS.append(threading.current_thread())
        if boxes % 2:
            raise ValueError("boxes come in pairs")
        return boxes


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def ordered(self):
        if self.start >= self.end:
            raise ValueError("start must be before end")
        return self


def test_a_repeated_item_is_sampled_again_and_never_streamed(scripted, script):
    script.say(('["red", "red", "blue"]', '["red", "green", "blue"]'))
    generate = Generator(scripted, JsonSchema(TAGS))
    assert generate("Tags?") == ["red", "green", "blue"]
    assert "".join(generate.stream("Tags?")) == '["red", "green", "blue"]'


def test_a_list_ends_when_no_new_item_is_left(scripted, script):
    script.say('["a", "b", "a", "b", "a"]')
    schema = {**TAGS, "items": {"enum": ["a", "b"]}}
    assert Generator(scripted, JsonSchema(schema))("Tags?") == ["a", "b"]


def test_a_stream_holds_back_only_the_value_in_doubt(scripted, script):
    note = "keep these boxes dry and out of the sun"
    script.say(tuple(json.dumps({"note": note, "boxes": boxes}) for boxes in (3, 4)))
    THREADS.clear()
    parts = []
    for part in Generator(scripted, Parcel).stream("Parcel?"):
        parts.append((part, len(THREADS)))
    assert note in "".join(part for part, checks in parts if not checks)
    assert json.loads("".join(part for part, _ in parts))["boxes"] == 4
    assert set(THREADS) == {threading.current_thread()}


def test_a_whole_object_check_rewinds_unless_the_object_has_streamed(scripted, script):
    script.say(('{"start": 9, "end": 5}', '{"start": 2, "end": 5}'))
    generate = Generator(scripted, Span)
    assert generate("Span?") == Span(start=2, end=5)
    with pytest.raises(strictcall.InvalidResultError, match="start must be before end"):
        list(generate.stream("Span?"))


def test_a_rewound_call_keeps_its_id_and_streams_only_its_valid_form(scripted, script):
    script.say(tuple(call("Parcel", note="dry", boxes=boxes) for boxes in (3, 4)))
    chunks = scripted.create_chat_completion(
        user("Ship"), tools=[Parcel], stream=True, on_conflict="allow"
    )
    parts = [
        part for chunk in chunks for part in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert sum("id" in part for part in parts) == 1
    assert "".join(part["function"]["arguments"] for part in parts) == '{"note": "dry", "boxes": 4}'


def test_tries_are_bounded_and_the_error_names_the_check(tiny):
    class Never(BaseModel):
        answer: int

        @field_validator("answer")
        @classmethod
        def refuse(cls, answer):
            raise ValueError("no answer will do")

    with pytest.raises(strictcall.InvalidResultError, match=r"no answer will do.*/answer.*times"):
        Generator(tiny, Never)("Go", temperature=1, seed=0)


def test_a_validator_that_crashes_fails_only_its_request(tiny):
    class Crashes(BaseModel):
        answer: bool

        @field_validator("answer")
        @classmethod
        def crash(cls, answer):
            raise KeyError("a bug of the caller's")

    with pytest.raises(KeyError, match="a bug"):
        Generator(tiny, Crashes)("Go")
    assert Generator(tiny, bool)("Go") in (True, False)


def test_the_starter_model_is_held_to_validators_and_unique_items(starter):
    options = {"temperature": 0, "max_tokens": 100, "on_conflict": "allow"}
    assert Generator(starter, Parcel)("Ship 3 boxes, keep dry.", **options).boxes % 2 == 0
    pets = {**TAGS, "items": {"type": "string", "maxLength": 8}, "minItems": 4, "maxItems": 4}
    assert len(set(Generator(starter, JsonSchema(pets))("List: cat, cat, cat", **options))) == 4


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_rewinding_works_on_every_architecture(kind, tmp_path):
    items = {"type": "integer", "minimum": 0, "maximum": 5}
    schema = JsonSchema({"type": "array", "items": items, "uniqueItems": True, "minItems": 6})
    with Model(write_tiny_model(tmp_path / "model.gguf", kind)) as model:
        values = [Generator(model, schema)("Go " * 20, temperature=1, seed=4) for _ in range(2)]
    assert sorted(values[0]) == list(range(6))
    assert values[0] == values[1]


async def test_validators_do_not_run_on_the_event_loop(scripted, script):
    script.say(json.dumps({"note": "dry", "boxes": 4}))
    generate = Generator(scripted, Parcel)
    THREADS.clear()
    assert (await generate.acall("Parcel?")).boxes == 4
    assert "".join([part async for part in generate.astream("Parcel?")]).endswith("4}")
    assert THREADS and threading.current_thread() not in THREADS
