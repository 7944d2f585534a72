"""The labelled cases that `examples=` gives, and what they say about a new state.

They vote, and are not shown: in the prompt they did no better, and made yes or no worse.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from strictcall import cancellation
from strictcall.decisions.calibration import Floats
from strictcall.decisions.states import State, parse_state
from strictcall.errors import InvalidRequestError
from strictcall.examples import MAX_EXAMPLES, Examples, pairs_of
from strictcall.retrieval.similarity import check_ranker
from strictcall.retrieval.votes import Voters
from strictcall.strategies.questions import Question
from strictcall.wire.fields import located

# The model answers so many examples of a question, to show how far it can be trusted.
TRIALS = 32


class Cases:
    def __init__(self, given: Any, questions: Mapping[Any, Question], ranker: Any) -> None:
        check_ranker(ranker)
        self.ranker = ranker
        self.states: list[State] = []
        # For each question, the number of the right label, by the position of the example.
        self.labels: dict[Any, dict[int, int]] = {name: {} for name in questions}
        for at, (state, answer) in enumerate(pairs_of(given, "examples", MAX_EXAMPLES)):
            cancellation.checkpoint()
            with located(f"examples[{at}]"):
                self.states.append(parse_state(state))
                if self.states[-1].images:
                    raise InvalidRequestError("An example cannot hold an image.")
                for name, label in labels_in(answer, questions).items():
                    self.labels[name][at] = label
        self.examples = Examples.of([(it.text, it.line) for it in self.states])

    def trials(self, name: Any) -> list[int]:
        """The positions of a sample of the examples that answer that question."""
        drawn = np.random.default_rng(0).permutation(list(self.labels[name]))
        return [int(at) for at in drawn[:TRIALS]]

    def voters(self, name: Any, question: Question) -> Voters:
        given, count = self.labels[name], len(question.labels)

        def make() -> Voters:
            labels = [given.get(at) for at in range(len(self.states))]
            return Voters(range(count), labels, lambda: self.examples.index_by(self.ranker))

        return self.examples.once(("votes", count, tuple(given.items()), id(self.ranker)), make)

    def votes(self, voters: Voters, state: State, *, is_trial: bool = False) -> Floats:
        """The log-probability of each label. No trial is voted on by its own text."""
        similarities = self.examples.similarities(state.text, self.ranker)
        if is_trial:
            similarities[[at for at, it in enumerate(self.states) if it == state]] = -np.inf
        return np.log(list(voters.shares(similarities).values()))


def labels_in(answer: Any, questions: Mapping[Any, Question]) -> dict[Any, int]:
    """The number of the label for each question that a case answers."""
    if not isinstance(answer, Mapping):
        if len(questions) > 1:
            raise InvalidRequestError(
                f"Its answer must be a dict by the questions' names, not {answer!r:.80}."
            )
        answer = dict.fromkeys(questions, answer)
    unknown = [name for name in answer if name not in questions]
    # A case may answer more than is asked. Where it also answers less, a name may be misspelt.
    if unknown and len(answer) - len(unknown) < len(questions):
        raise InvalidRequestError(f"No question is named {unknown[0]!r:.80}.")
    return {
        name: questions[name].number_of(label)
        for name, label in answer.items()
        if name in questions and label is not None
    }
