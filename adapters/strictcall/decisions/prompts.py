"""How a question about a state is put to the model."""

import dataclasses
import json
import re

from strictcall.decisions.states import State, parse_state
from strictcall.messages import Candidates, Message, Request
from strictcall.strategies.questions import Question

_EMPTY = parse_state("")
_PREFILL = 'The answer that best matches this input is "'
# A small model tells yes from no far better in a free reply, where one of these ends the word.
_WORD_ENDS = ("", ".", ",", "\n")
# Of instructions with more characters, only the sentence that asks follows each state of a batch.
_SHORT = 200
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])|\n")


def requests_for(base: Request, state: State, question: Question) -> tuple[Request, Request]:
    """The request that scores the labels for the state, and the same for an empty state.

    The longer of state and question comes first, where the prefix cache serves it. That depends on
    nothing but the two, so an answer is the same in any batch and beside any other question.
    """
    before, after = _parts(question)
    if state.images or len(before) <= len(state.line):
        before, after = "", _wording(question)

    def request(shown: State) -> Request:
        line = f"Input: {shown.line}"
        text = "\n\n".join(filter(None, (before, line, after)))
        prefill, ends = ("", _WORD_ENDS) if question.kind == "noul" else (_PREFILL, ('"',))
        labels = tuple(_quoted(label)[1:-1] for label in question.labels)
        return dataclasses.replace(
            base.with_options(prefill=prefill),
            prompt=(Message("user", text, images=shown.images),),
            candidates=Candidates(labels, ends, own_text=line if before else after),
        )

    return request(state), request(_EMPTY)


def _parts(question: Question) -> tuple[str, str]:
    """What may stand before the state, and what then follows it."""
    wording = _wording(question)
    if question.kind != "noul":
        return wording, ""
    # Asked only before the state, yes or no is little better than a guess.
    if len(question.instructions) > _SHORT:
        sentences = _SENTENCE_END.split(question.instructions)
        asking = [it for it in sentences if it.rstrip().endswith("?")]
        if len(asking) == 1 and len(asking[0]) <= _SHORT:
            return wording, asking[0]
    return wording.removesuffix(question.instructions).rstrip(), question.instructions


def _wording(question: Question) -> str:
    options = list(zip(question.labels, question.descriptions, strict=True))
    if question.kind == "noul":
        meanings = [f"{label} means: {text}" for label, text in options if text]
        return "\n".join([*meanings, question.instructions])
    if question.kind == "choice":
        options.sort()  # So the order in which the labels were given cannot matter.
    lines = [f"- {_quoted(label)}{': ' if text else ''}{text}" for label, text in options]
    return "\n".join([f"Question: {question.instructions}", "Answer with one of:", *lines])


def _quoted(label: str) -> str:
    return json.dumps(label, ensure_ascii=False)
