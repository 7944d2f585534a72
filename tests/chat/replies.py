"""Calls as a template itself writes them, and ways to put them to a grammar and a parser."""

import json
import re

import strictcall
from strictcall.chat.discover.infer_text import infer_framing
from strictcall.chat.discover.probe import ASKED, Probe
from strictcall.chat.render.history import template_message
from strictcall.chat.render.tool_listing import definition, tool_variables
from strictcall.chat.template import Template
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    Message,
    ReasoningDelta,
    TextDelta,
    ToolCall,
)
from strictcall.tools import parse_tools
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request
from tests.support.shop import user
from tests.support.tiny import write_tiny_model

QUESTION = user(ASKED)


def tool(name, required=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STOP = tool("", ["town"], town=STRING, nights=INTEGER)["function"]["parameters"]
TOOLS = [
    tool(
        "ship",
        ["zip", "count"],
        zip=STRING,
        count={"type": "integer", "minimum": 1},
        weight={"type": "number"},
        urgent={"type": "boolean"},
        speed={"enum": ["slow", "fast"]},
        note={"type": ["string", "null"]},
    ),
    tool(
        "ship_route",
        ["stops"],
        stops={"type": "array", "items": STOP},
        options={"type": "object", "properties": {"tolls": {"type": "boolean"}, "via": STOP}},
    ),
    tool("write", ["text"], text=STRING),
    tool("ping"),
]
CASES = {
    "scalars": [("ship", {"zip": "02139", "count": 12, "weight": -2.5, "urgent": True})],
    "optional ones first": [("ship", {"speed": "fast", "note": "é 茶", "zip": "true", "count": 1})],
    "nested": [
        (
            "ship_route",
            {
                "stops": [{"town": "007", "nights": 2}, {"town": "L'Aquila"}],
                "options": {"tolls": False, "via": {"town": "a, b: {c}"}},
            },
        )
    ],
    "lines": [("write", {"text": 'if a < b && c:\n    print("it\'s" + x[0])\n\n# </p> done'})],
    "no arguments": [("ping", {})],
    "parallel": [("write", {"text": "a"}), ("ping", {}), ("ship", {"zip": "", "count": 3})],
}
INVALID = {
    "wrong type": [("ship", {"zip": "1", "count": "many"})],
    "below the minimum": [("ship", {"zip": "1", "count": 0})],
    "not in the enum": [("ship", {"zip": "1", "count": 1, "speed": "warp"})],
    "missing": [("ship", {"zip": "1"})],
    "unknown key": [("write", {"text": "a", "other": "b"})],
    "nested wrong type": [("ship_route", {"stops": [{"town": "a", "nights": "x"}]})],
}
_SPECIAL = re.compile(
    r"<[|｜][^<>\s]+>|<\w+\|>|\[[A-Z_/]{4,}\]|</?(?:think|tool_call)>|\]<\]minimax\[>\["
)


def load(folder, source, *, tokens=True, **arguments):
    """A tiny model with this template, whose markers are tokens or else ordinary text."""
    found = set(_SPECIAL.findall(source)) - {"<|im_start|>", "<|im_end|>"} if tokens else ()
    # With this token too, llama.cpp knows that Solar's <|end|> does not end generation.
    found = {*found, "<|flush|>"} if "<|calls|>" in found else found
    path = write_tiny_model(folder / f"{tokens}.gguf", template=source, control=sorted(found))
    return strictcall.Model(path, **arguments)


class Writer:
    """Writes what a model that had learnt its template perfectly would."""

    def __init__(self, model, source):
        vocabulary = model._runtime._engine.vocabulary
        bos, eos = map(vocabulary.spelling, (vocabulary.bos, vocabulary.eos))
        self._ends = [vocabulary.spelling(token) for token in vocabulary.ends]
        self._probe = Probe(Template(source, bos_token=bos, eos_token=eos))

    def reply(self, calls=(), content="", reasoning="", tools=TOOLS, **variables):
        made = [
            ToolCall(f"abcdefgh{index}", name, json.dumps(arguments, ensure_ascii=False))
            for index, (name, arguments) in enumerate(calls)
        ]
        probe, question = self._probe, Message("user", ASKED)
        variables |= tool_variables(
            probe.template, [definition(it, probe.support, True) for it in parse_tools(tools)]
        )
        prompt, whole = (
            probe.template.render(
                messages=[template_message(turn, probe.support) for turn in [question, *replies]],
                add_generation_prompt=not replies,
                **variables,
            ).rpartition(ASKED)[2]
            for replies in ([], [Message("assistant", content, tuple(made), reasoning=reasoning)])
        )
        text = whole.removeprefix(prompt)
        framing = infer_framing(probe)
        # With thinking off, a block that the template leaves open has been closed in the prompt.
        closed = variables.get("enable_thinking") is False and framing.reasoning
        if not whole.startswith(prompt) or (closed and framing.reasoning[1] in text):
            text = framing.reply(whole)
        return re.split("|".join(map(re.escape, self._ends)), text)[0]


class Reply:
    """The grammar and the parser of one request."""

    def __init__(self, model, messages=QUESTION, **fields):
        self.vocabulary = model._runtime._engine.vocabulary
        self.script = script = model._runtime.chat.render(
            parse_request(parse_messages(messages), fields)
        )
        matcher = model._runtime._engine.compiler.matcher(
            script.rule_key, script.rule, "llguidance", script.markers
        )
        self.matcher = script.add_filters(matcher) if script.add_filters else matcher

    def allowed(self, text, *, spelled=False):
        """As much of `text` as the grammar takes, if the reply may end there."""
        vocabulary, matcher = self.vocabulary, self.matcher.copy()
        tokens = vocabulary.encode_exactly(text.encode(), () if spelled else self.script.markers)
        taken = b""
        for token in tokens:
            if matcher.finished():
                break
            if not matcher.allows(token):
                return None
            matcher.advance([token])
            taken += vocabulary.pieces[token]
        return taken.decode() if matcher.complete() else None

    def parse(self, pieces):
        """The reasoning, the content and the calls."""
        parser = self.script.new_parser()
        events = [event for piece in pieces for event in parser.feed(piece)]
        assert not parser.in_call
        events += parser.finish()
        calls = [event for event in events if isinstance(event, CallEnd)]
        for end in calls:
            deltas = (
                it for it in events if isinstance(it, ArgumentsDelta) and it.index == end.index
            )
            assert "".join(delta.text for delta in deltas) == end.call.arguments
        return (
            "".join(event.text for event in events if isinstance(event, ReasoningDelta)),
            "".join(event.text for event in events if isinstance(event, TextDelta)),
            [(end.call.name, json.loads(end.call.arguments)) for end in calls],
        )

    def read(self, text):
        """What `text` comes to, which must be allowed and the same however it is split."""
        taken = self.allowed(text)
        assert taken is not None, f"the grammar refuses {text!r}"
        assert self.allowed(text, spelled=True) is not None, f"{text!r} cannot be spelled out"
        whole = self.parse([taken])
        for size in (1, 2, 3, 7):
            pieces = [taken[start : start + size] for start in range(0, len(taken), size)]
            assert self.parse(pieces) == whole
        return whole


def message(model, messages=QUESTION, **fields):
    completion = model.create_chat_completion(messages, **{"temperature": 0, **fields})
    return completion["choices"][0]["message"]


def made(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def spell(model, tokens):
    return b"".join(model._runtime._engine.vocabulary.pieces[token] for token in tokens).decode()
