"""OpenAI's Decisions API, to and from the states, questions and answers of `Model.decide`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError
from strictcall.messages import Usage
from strictcall.options.parsing import refuse_unknown
from strictcall.wire import hints
from strictcall.wire.fields import Json, as_list, as_object, located, string_at, without_nulls
from strictcall.wire.history import check_count

HINTS = dict.fromkeys(("prompt_cache_key", "prompt_cache_options"), hints.CACHE)

_ROLES = ("user", "assistant", "system", "developer")
# By type, the field that holds what a part or an item says.
_PARTS = {"input_text": "text", "output_text": "text", "refusal": "refusal", "input_json": "data"}
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


class Asked(NamedTuple):
    name: str | None
    # As `Model.decide` takes it.
    question: Json
    # A choice's values or a score's labels, in the order of the question's criteria.
    outcomes: Sequence[str | bool] = ()

    def label_of(self, outcome: Any) -> Any:
        """An example's answer, as `Model.decide` takes it. That refuses what is not known here."""
        if not isinstance(outcome, str | bool) or outcome not in self.outcomes:
            return outcome
        at = self.outcomes.index(outcome)
        return list(self.question["criteria"])[at] if self.question["type"] == "choice" else at

    def write(self, answer: Json) -> Json:
        if answer["type"] == "noul":
            return {"type": "predicate", "name": self.name, "probability": answer["noul"]}
        common = {"type": answer["type"], "name": self.name, "confidence": answer["confidence"]}
        probabilities = answer["probabilities"]
        if answer["type"] == "choice":
            values = dict(zip(self.question["criteria"], self.outcomes, strict=True))
            rows = [{"value": values[it], "probability": probabilities[it]} for it in values]
            return common | {"choice": values[answer["choice"]], "probabilities": rows}
        rows = [
            {"value": level, "label": label, "probability": probabilities[level]}
            for level, label in enumerate(self.outcomes)
        ]
        return common | {"score": answer["score"], "probabilities": rows}


def parse_input(given: Any) -> Any:
    """The state. A lone user message is what it says, as a string is."""
    if not isinstance(given, str | list) or given == []:
        raise InvalidRequestError("input must be a string or a list of one or more items.")
    state = given if isinstance(given, str) else _turns(given)
    try:
        exact_json.dumps(state, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidRequestError("input holds half of a surrogate pair.") from None
    return state


def parse_questions(given: Sequence[Any]) -> dict[str | int, Asked]:
    """Each by its name or, unless it has one of its own, by its index."""
    asked = []
    for index, question in enumerate(given):
        checkpoint()
        with located(f"questions[{index}]"):
            asked.append(_question(question))
    names = Counter(it.name for it in asked)
    return {it.name if it.name and names[it.name] == 1 else at: it for at, it in enumerate(asked)}


def parse_answer(given: Any, asked: Mapping[str | int, Asked]) -> Any:
    """An example's answers by name, or its answer to the only question."""
    if isinstance(given, dict):
        return {key: asked[key].label_of(it) if key in asked else it for key, it in given.items()}
    return next(iter(asked.values())).label_of(given)


def _question(given: Any) -> Asked:
    fields = without_nulls(as_object(given, "A question"))
    kind = fields.pop("type", None)
    if kind not in ("predicate", "choice", "score"):
        raise InvalidRequestError(
            f"type must be 'predicate', 'choice' or 'score', not {kind!r:.80}."
        )
    own = {"predicate": [], "choice": ["choices"], "score": ["levels"]}[kind]
    refuse_unknown(fields, ["name", "instructions", *own])
    name = string_at(fields, "name") if "name" in fields else None
    question = {"type": kind, "instructions": _content(fields.get("instructions"), "instructions")}
    if kind == "predicate":
        return Asked(name, question | {"type": "noul"})
    if kind == "choice":
        values, descriptions = _options(fields.get("choices"), "choices", "value")
        criteria = dict(zip(_labels(values), descriptions, strict=True))
        return Asked(name, question | {"criteria": criteria}, values)
    labels, descriptions = _options(fields.get("levels"), "levels", "label")
    if not all(isinstance(label, str) for label in labels):
        raise InvalidRequestError("Each level's label must be a string.")
    levels = [": ".join(filter(None, level)) for level in zip(labels, descriptions, strict=True)]
    return Asked(name, question | {"criteria": levels}, labels)


def write_usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt_tokens,
    }


def _options(given: Any, what: str, key: str) -> tuple[list[Any], list[str]]:
    """What each holds under `key`, and their descriptions."""
    options = [as_object(it, f"Each of {what}") for it in as_list(given, what)]
    if len(options) < 2:
        raise InvalidRequestError(f"There must be two or more {what}.")
    for option in options:
        refuse_unknown(option, [key, "description"])
    return [it.get(key) for it in options], [string_at(it, "description") for it in options]


def _labels(values: list[Any]) -> list[str]:
    if not all(isinstance(value, str | bool) for value in values):
        raise InvalidRequestError("Each choice's value must be a string or a boolean.")
    if len(set(values)) < len(values):
        raise InvalidRequestError("Each choice's value must be unique.")
    labels = list(map(_text, values))
    if len(set(labels)) < len(labels):  # Only quotes tell "true" from true.
        return [exact_json.dumps(value, ensure_ascii=False) for value in values]
    return labels


def _turns(items: list[Any]) -> Any:
    check_count(items)
    turns: list[Json] = []
    tools: dict[str, str] = {}
    for index, item in enumerate(items):
        with located(f"input[{index}]"):
            turns.append(_turn(without_nulls(as_object(item, "An item")), tools))
    return turns[0]["content"] if len(turns) == 1 and turns[0]["role"] == "user" else turns


def _turn(item: Json, tools: dict[str, str]) -> Json:
    """`tools` holds the tool's name for each call so far, by the call's id."""
    kind, call_id = string_at(item, "type") or "message", string_at(item, "call_id")
    if kind == "message":
        refuse_unknown(item, ["type", "id", "status", "role", "content", "phase"])
        if item.get("role") not in _ROLES:
            raise InvalidRequestError(f"role must be one of {', '.join(_ROLES)}.")
        return {"role": item["role"], "content": _content(item.get("content"), "content")}
    shared = ["type", "id", "status", "call_id"]
    if kind in _CALLS:
        refuse_unknown(item, [*shared, "name", "namespace", _CALLS[kind]])
        name = ".".join(filter(None, (string_at(item, "namespace"), string_at(item, "name"))))
        tools[call_id] = name
        call = {"id": call_id, "name": name, _CALLS[kind]: string_at(item, _CALLS[kind])}
        return {"role": "assistant", "tool_call": call}
    if kind not in _OUTPUTS:
        raise InvalidRequestError(f"An item of type {kind!r:.80} is not supported.")
    refuse_unknown(item, [*shared, "output"])
    if call_id not in tools:
        raise InvalidRequestError(f"No earlier call has the call_id {call_id!r:.80}.")
    content = _content(item.get("output"), "output")
    return {"role": "tool", "id": call_id, "name": tools[call_id], "content": content}


def _content(given: Any, what: str) -> Any:
    """Text, the data of a lone JSON part, or a list of the parts if an image is among them."""
    if isinstance(given, str):
        return given
    if not isinstance(given, list):
        raise InvalidRequestError(f"{what} must be a string or a list of parts.")
    parts = [_part(as_object(part, "A part")) for part in given]
    if len(parts) > 1 and any(part["type"] == "input_image" for part in given):
        return parts
    return parts[0] if len(parts) == 1 else "\n".join(map(_text, parts))


def _part(part: Mapping[str, Any]) -> Any:
    fields, kind = without_nulls(part), string_at(part, "type")
    if kind not in (*_PARTS, "input_image"):
        raise InvalidRequestError(
            f"A decision reads text, JSON and images, not a part of type {kind!r:.80}."
        )
    hints.take_hints(fields, {"prompt_cache_breakpoint": hints.CACHE})
    if kind == "input_image":
        refuse_unknown(fields, ["type", "image_url", "detail"])
        return {"type": kind, "image_url": string_at(fields, "image_url")}
    key = _PARTS[kind]
    refuse_unknown(fields, ["type", key])
    if key not in fields:
        raise InvalidRequestError(f"A part of type {kind!r} needs {key}.")
    return fields[key] if kind == "input_json" else string_at(fields, key)


def _text(data: Any) -> str:
    return data if isinstance(data, str) else exact_json.dumps(data, ensure_ascii=False)
