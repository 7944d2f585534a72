"""The values that calls hand to users, who may store them, and a plain account of each."""

import json
from typing import Annotated

import pytest
from pydantic import Field

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.scripted import Script


def made(path):
    with pytest.MonkeyPatch.context() as patch:
        script = Script()
        script.install(patch)
        model = strictcall.Model(path)
        return basic(script, model) | with_results(script, model)


def basic(script, model):
    """What every release has."""
    unique = strictcall.Generator(model, {"type": "array", "minItems": 2, "uniqueItems": True})
    holes = strictcall.Generator(model, strictcall.Segments(["n=", strictcall.Hole("n", int)]))
    kinds = [getattr(strictcall, name) for name in strictcall.__all__]
    script.say("n=12")
    found = {"holes": holes("Go"), "checks": unique.checked_after, "dialect": model.dialect}
    script.say("[1, 2]")
    chat = ChatLlamaCpp(client=model, max_tokens=3).with_structured_output(list[int])
    return found | {
        "errors": [it("Why") for it in kinds if isinstance(it, type) and issubclass(it, Exception)],
        "truncated": raised(unique, "Go", max_tokens=3),
        "langchain_truncated": raised(chat.invoke, "Go"),
    }


def with_results(script, model):
    cited = strictcall.Generator(model, list[strictcall.Quote])
    bounded = strictcall.Generator(model, Annotated[int, Field(le=100)])
    script.say(json.dumps(["five days"]))
    asked = {"sources": ["Hello.", "Refunds take five days."]}
    quoting = {"response_format": list[strictcall.Quote], **asked}
    found = {
        "result": cited.result("How long?", top_logprobs=1, **asked),
        "message": ChatLlamaCpp(client=model).invoke("How long?", **quoting),
        "response": LlamaCPP(client=model).complete("How long?", **quoting),
    }
    script.say(("250", "25"))
    return found | {
        "result_with_conflict": bounded.result("Refund 250.", on_conflict="allow"),
        "conflict_error": raised(bounded, "Refund 250.", on_conflict="raise"),
    }


def raised(call, *arguments, **options):
    with pytest.raises(strictcall.StrictCallError) as caught:
        call(*arguments, **options)
    return caught.value


def contents(value):
    """As JSON. A later release may add attributes, but must keep these."""
    found = {"class": type(value).__name__}
    if isinstance(value, dict):
        found["items"] = {str(key): contents(it) for key, it in value.items()}
    elif isinstance(value, list | tuple):
        found["items"] = {str(index): contents(it) for index, it in enumerate(value)}
    elif isinstance(value, str | bytes | int | float | Exception | None):
        found["text"] = str(value)
    names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    found |= {f".{name}": contents(getattr(value, name)) for name in names}
    return repr(value) if type(value).__module__ == "builtins" and "text" in found else found
