"""Typed questions and their answers, in the shapes of `langchain_core.decisions`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError
from strictcall.json_data import json_data

MAX_LABELS = 255
Answer = dict[str, Any]

IMAGE_TYPES = ("image", "image_url", "input_image")

_FIELDS = ("type", "instructions", "criteria")
_MEDIA = (*IMAGE_TYPES, "audio", "input_audio", "video", "file")
_MEDIA_DATA = {"base64", "url", "data", "source", "file_id", *_MEDIA}


@dataclass(frozen=True)
class Question:
    kind: str
    instructions: str
    # What the model is shown, and would write, for each outcome.
    labels: tuple[str, ...]
    # One for each label. It is empty where the label says it all.
    descriptions: tuple[str, ...]
    # A score's rubric as it was given.
    legend: tuple[Any, ...] = ()

    def number_of(self, answer: Any) -> int:
        """The place among `labels` of a case's answer."""
        given = checked_data(answer)
        if self.kind == "noul":
            if isinstance(given, bool):
                return 0 if given else 1
            allowed = "True or False"
        elif self.kind == "choice":
            if given in self.labels:
                return self.labels.index(given)
            allowed = "one of the question's labels"
        else:
            if type(given) is int and 0 <= given < len(self.legend):
                return given
            if self.legend.count(given) == 1:
                return self.legend.index(given)
            allowed = f"a level, or its number from 0 to {len(self.legend) - 1}"
        raise InvalidRequestError(f"The answer {answer!r:.80} must be {allowed}.")

    def answer(self, probabilities: Sequence[float]) -> Answer:
        if self.kind == "noul":
            return {"type": "noul", "noul": probabilities[0]}
        confidence = max(probabilities)
        if self.kind == "choice":
            by_label = dict(zip(self.labels, probabilities, strict=True))
            return {
                "type": "choice",
                "choice": min(label for label, it in by_label.items() if it == confidence),
                "probabilities": by_label,
                "confidence": confidence,
            }
        return {
            "type": "score",
            "score": math.fsum(level * it for level, it in enumerate(probabilities)),
            "legend": dict(enumerate(self.legend)),
            "probabilities": dict(enumerate(probabilities)),
            "confidence": confidence,
        }


def is_answer(data: Any) -> bool:
    match data:
        case {"type": "noul", "noul": float()}:
            return True
        case {"type": "choice" | "score", "probabilities": dict(chances)}:
            return bool(chances) and data["type"] in data
    return False


def likeliest(answer: Answer) -> tuple[Any, float]:
    """True or False, a label or a level's number; and its probability."""
    if answer["type"] == "noul":
        return answer["noul"] >= 0.5, max(answer["noul"], 1 - answer["noul"])
    chances = answer["probabilities"]
    label = answer["choice"] if answer["type"] == "choice" else max(chances, key=chances.get)
    return label, chances[label]


def parse_questions(given: Any) -> dict[str, Question]:
    if not isinstance(given, Mapping) or not given:
        raise InvalidRequestError("questions must be a dict of one or more questions, by name.")
    questions = {}
    for name, question in given.items():
        checkpoint()
        try:
            questions[name] = _question(question)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"Question {name!r:.80}: {error}") from None
    return questions


def checked_data(value: Any) -> Any:
    try:
        data = json_data(value)
        exact_json.dumps(data, ensure_ascii=False).encode()  # It refuses NaN and half a pair.
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"Only text and JSON data can be read: {error}") from None
    return data


def with_media(data: Any, replace: Callable[[dict[str, Any]], str]) -> Any:
    """Replaces each block of media. As JSON, it would be judged by its address or its base64."""
    if isinstance(data, list):
        return [with_media(part, replace) for part in data]
    if not isinstance(data, dict):
        return data
    if data.get("type") in _MEDIA and not _MEDIA_DATA.isdisjoint(data):
        return replace(data)
    return {key: with_media(part, replace) for key, part in data.items()}


def _question(given: Any) -> Question:
    if not isinstance(given, Mapping | pydantic.BaseModel):
        raise InvalidRequestError(f"it must be a dict, not {type(given).__name__}.")
    fields = with_media(checked_data(given), _refuse_media)
    kind, criteria = fields.get("type"), fields.get("criteria")
    if kind == "box":
        raise InvalidRequestError("a box cannot be answered. Ask for a noul, a choice or a score.")
    if kind not in ("noul", "choice", "score"):
        raise InvalidRequestError(f"type must be 'noul', 'choice' or 'score', not {kind!r:.80}.")
    if unknown := [name for name in fields if name not in _FIELDS]:
        raise InvalidRequestError(f"{unknown[0]!r:.80} is not one of {', '.join(_FIELDS)}.")
    instructions = _text(fields.get("instructions"))
    if not instructions.strip():
        raise InvalidRequestError("instructions must say what is asked.")
    if isinstance(criteria, dict | list) and len(criteria) > MAX_LABELS:
        raise InvalidRequestError(f"it has {len(criteria)} criteria; the limit is {MAX_LABELS}.")
    return {"noul": _noul, "choice": _choice, "score": _score}[kind](instructions, criteria)


def _noul(instructions: str, criteria: Any) -> Question:
    criteria = {} if criteria is None else criteria
    if not isinstance(criteria, dict) or criteria.keys() - {"true", "false"}:
        raise InvalidRequestError("criteria may only describe 'true' and 'false'.")
    descriptions = _text(criteria.get("true")), _text(criteria.get("false"))
    return Question("noul", instructions, ("Yes", "No"), descriptions)


def _choice(instructions: str, criteria: Any) -> Question:
    if not isinstance(criteria, dict) or not criteria:
        raise InvalidRequestError("criteria must map each label to its description, or to None.")
    return Question("choice", instructions, tuple(criteria), tuple(map(_text, criteria.values())))


def _score(instructions: str, criteria: Any) -> Question:
    if not isinstance(criteria, list) or len(criteria) < 2:
        raise InvalidRequestError("criteria must be a list of two or more levels, lowest first.")
    labels = list(map(_text, criteria))
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [f"{level} {label}".strip() for level, label in enumerate(labels)]
    return Question("score", instructions, tuple(labels), ("",) * len(labels), tuple(criteria))


def _text(data: Any) -> str:
    if isinstance(data, str | None):
        return data or ""
    return exact_json.dumps(data, ensure_ascii=False)


def _refuse_media(block: dict[str, Any]) -> str:
    raise InvalidRequestError(f"it holds text and JSON, not a block of type {block['type']!r}.")
