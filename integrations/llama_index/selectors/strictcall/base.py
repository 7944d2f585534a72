"""The selector."""

import os
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.base_selector import BaseSelector, SelectorResult, SingleSelection
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.schema import QueryBundle
from llama_index.core.tools.types import ToolMetadata
from pydantic import Field, PositiveFloat

from strictcall import InvalidRequestError
from strictcall.cancellation import on_thread
from strictcall.compat.arguments import Arguments, split
from strictcall.compat.wrapper import Wrapper
from strictcall.decisions import check_decides
from strictcall.model import runtime_of


class LlamaCPPSelector(Wrapper, BaseSelector):
    """Selects the one choice that a local chat model finds most likely, as `Model.decide` does."""

    model_path: str | None = Field(default=None, description="A GGUF file, or a model's name.")
    model_kwargs: dict[str, Any] = Field(default_factory=dict, description="Load settings.")
    instructions: str = Field(
        default="Which of these is most relevant to the input?",
        description="What the model is asked about each query.",
    )
    timeout: PositiveFloat | None = Field(default=None, description="Seconds for one selection.")

    def __init__(
        self, model_path: str | os.PathLike[str] | None = None, *, client: Any = None, **others: Any
    ) -> None:
        """`client` is a `llama_cpp.Llama` or a `strictcall.Model` to use instead of a file.

        Keywords that are not fields are load settings, and join `model_kwargs`.
        """
        source, values = self._source_and_fields(others | {"model_path": model_path}, client)
        super().__init__(**values)
        self._open(source)

    def _loading(self, source: Any) -> Arguments:
        loading, others = split(self.model_kwargs)
        if others:
            raise InvalidRequestError(f"A selector writes no text, so remove {', '.join(others)}.")
        return loading

    def _opened(self) -> None:
        with self._client.using() as model:
            check_decides(runtime_of(model))

    def _get_prompts(self) -> PromptDictType:
        return {}

    def _update_prompts(self, prompts_dict: PromptDictType) -> None:
        if prompts_dict:
            raise InvalidRequestError("This selector has no prompt template. Set instructions.")

    def _select(self, choices: Sequence[ToolMetadata], query: QueryBundle) -> SelectorResult:
        criteria = _criteria(choices)
        with self._client.using() as model:
            answers = model.decide(query.query_str, self._questions(criteria), timeout=self.timeout)
        return _result(criteria, answers["route"])

    async def _aselect(self, choices: Sequence[ToolMetadata], query: QueryBundle) -> SelectorResult:
        criteria = _criteria(choices)
        await on_thread(self._client.load)
        with self._client.using() as model:
            questions = self._questions(criteria)
            answers = await model.adecide(query.query_str, questions, timeout=self.timeout)
        return _result(criteria, answers["route"])

    def _questions(self, criteria: dict[str, str]) -> dict[str, Any]:
        question = {"type": "choice", "instructions": self.instructions, "criteria": criteria}
        return {"route": question}


def _criteria(choices: Sequence[ToolMetadata]) -> dict[str, str]:
    """A label for each choice, in order. Tools that were given no name all have the same one."""
    if not choices:
        raise InvalidRequestError("There must be at least one choice to select from.")
    by_name = {it.name: it.description for it in choices if it.name}
    by_description = {it.description: "" for it in choices if it.description}
    for criteria in (by_name, by_description):
        if len(criteria) == len(choices):
            return criteria
    raise InvalidRequestError("Give each choice its own name, or its own description.")


def _result(criteria: dict[str, str], answer: dict[str, Any]) -> SelectorResult:
    index = list(criteria).index(answer["choice"])
    reason = f"{answer['choice']!r} has the highest probability, {answer['confidence']:.2f}"
    return SelectorResult(selections=[SingleSelection(index=index, reason=reason)])
