"""Typed questions and their answers, in the shapes of `langchain_core.decisions`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic

from strictcall import exact_json
from strictcall.errors import InvalidRequestError
from strictcall.json_data import json_data

MAX_LABELS = 255
Answer = dict[str, Any]

_FIELDS = ("type", "instructions", "criteria")
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file")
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


def parse_questions(given: Any) -> dict[str, Question]:
    if not isinstance(given, Mapping) or not given:
        raise InvalidRequestError("questions must be a dict of one or more questions, by name.")
    questions = {}
    for name, question in given.items():
        try:
            questions[name] = _question(question)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"Question {name!r:.80}: {error}") from None
    return questions


def state_text(state: Any) -> str:
    """One line of JSON, which nothing in the state can end."""
    if isinstance(state, bytes | bytearray | None):
        raise InvalidRequestError(
            f"state must be text, JSON data or messages, not {type(state).__name__}."
        )
    return exact_json.dumps(_data(state), ensure_ascii=False)


def _question(given: Any) -> Question:
    if not isinstance(given, Mapping | pydantic.BaseModel):
        raise InvalidRequestError(f"it must be a dict, not {type(given).__name__}.")
    fields = _data(given)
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


def _data(value: Any) -> Any:
    try:
        data = json_data(value)
        exact_json.dumps(data)  # It refuses NaN.
        _refuse_media(data)
    except InvalidRequestError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"Only text and JSON data can be read: {error}") from None
    return data


def _refuse_media(data: Any) -> None:
    """Written as JSON, an image would be judged by its address or its base64."""
    if isinstance(data, dict):
        if data.get("type") in _MEDIA and not _MEDIA_DATA.isdisjoint(data):
            raise InvalidRequestError(
                f"A decision reads text and JSON, not a block of type {data['type']!r}."
            )
        data = list(data.values())
    if isinstance(data, list):
        for part in data:
            _refuse_media(part)
