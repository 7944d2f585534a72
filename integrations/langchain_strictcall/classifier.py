"""The decision model."""

from collections.abc import Mapping
from typing import Any

from langchain_core.decisions import BaseDecisionModel, ClassifierResponse, Question, State
from langchain_core.messages import BaseMessage
from pydantic import Field, PositiveFloat

from langchain_strictcall._base import Loading
from langchain_strictcall._errors import standard_errors
from langchain_strictcall._messages import to_openai
from strictcall import InvalidRequestError
from strictcall.cancellation import on_thread
from strictcall.compat.arguments import Arguments, split
from strictcall.decisions import Decider, Decision, check_decides
from strictcall.driver import Task
from strictcall.model import runtime_of


class LlamaCppClassifier(Loading, BaseDecisionModel):
    """Answers `Noul`, `Choice` and `Score` questions with a local chat model's probabilities.

    It takes the load settings of `strictcall.Model`, and shares the engine of a `ChatLlamaCpp`
    with the same file and settings. An answer's `confidence` is its highest probability.
    """

    model: str = ""
    """The model's name. As an argument, it is another name for `model_path`."""
    examples: list[Any] | None = Field(default=None, repr=False)
    """Pairs of a state and its answers by name. They vote, and calibrate the probabilities."""
    example_ranker: Any = Field(default=None, exclude=True, repr=False)
    """The embedder that finds the nearest examples, instead of BM25."""
    timeout: PositiveFloat | None = None
    """The most seconds that one request may take."""
    verbose: bool = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)

    @property
    def _provider(self) -> str:
        return "strictcall"

    def _classify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        with standard_errors(), self._client.using():
            return self._response(self._task(state, questions).run())

    async def _aclassify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        with standard_errors():
            await on_thread(self._client.load)
            with self._client.using():
                task = await on_thread(lambda: self._task(state, questions))
                return self._response(await task.arun())

    def _task(self, state: State, questions: dict[str, Question]) -> Task[Decision]:
        decider = Decider(
            self._client.runtime,
            questions,
            examples=_plain(self.examples),
            example_ranker=self.example_ranker,
            timeout=self.timeout,
        )
        return decider.task(_plain(state))

    def _response(self, decision: Decision) -> ClassifierResponse:
        usage = {"input_tokens": decision.input_tokens}
        return ClassifierResponse.model_validate(
            {"model": self.model, "answers": decision.answers, "usage": usage}
        )

    @classmethod
    def _sorted(cls, arguments: Mapping[str, Any]) -> tuple[Arguments, Arguments]:
        """`model` is a field here, but as an argument it still says what to load."""
        given = dict(arguments)
        if model := given.pop("model", None):
            if given.get("model_path") not in (None, "", model):
                raise InvalidRequestError("Pass model_path or another name for it, not both.")
            given["model_path"] = model
        return super()._sorted(given)

    def _loading(self, source: Any) -> Arguments:
        loading, others = split(self._fields(Loading))
        if others:
            raise InvalidRequestError(
                f"A classifier writes no text, so remove {', '.join(others)}."
            )
        return loading

    def _opened(self) -> None:
        with self._client.using() as model:
            check_decides(runtime_of(model))
            vars(self)["model"] = self.model_name


def _plain(state: Any) -> Any:
    """The state with each message as its role and what it says."""
    if isinstance(state, BaseMessage):
        turns = [_turn(turn) for turn in to_openai([state])]
        return turns[0] if len(turns) == 1 else turns
    if isinstance(state, Mapping):
        return {key: _plain(part) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return list(map(_plain, state))
    return state


def _turn(turn: Mapping[str, Any]) -> dict[str, Any]:
    said = {key: part for key, part in turn.items() if part}
    match said.get("content"):
        case [{"type": "text", "text": text}]:
            said["content"] = text
    return said
