"""One case's outcome, and the scores of each field over many."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from strictcall._pickles import stored
from strictcall.evaluation.comparison import Normalize, key_of, values_by_field
from strictcall.evaluation.statistics import interval

Confusion = dict[Any, dict[Any, int]]


@stored
@dataclass(frozen=True, kw_only=True)
class Case:
    """One labelled case, and what came of it."""

    index: int
    """Its position among the pairs."""
    input: Any
    """As it was given."""
    expected: Any
    """The right answer, as JSON data."""
    got: Any = None
    """The result, as JSON data. None after an error."""
    outcome: str
    """One of "right", "wrong", "error" and "conflict"."""
    message: str | None = None
    """What the error or the conflict was."""
    confidence: float | None = None
    """That of the whole result, `result.fields[""].confidence`, if it has one."""


@stored
@dataclass(frozen=True)
class FieldScore:
    """How often one field is right."""

    accuracy: float
    """The share of all cases in which it is right, or rightly absent."""
    interval: tuple[float, float]
    """Where the accuracy lies, with 95% confidence."""
    precision: float | None
    """For a list or an optional field, the share of the given values that are expected."""
    recall: float | None
    """For a list or an optional field, the share of the expected values that are given."""


@dataclass
class _Tally:
    wrong: int = 0
    expected: int = 0
    got: int = 0
    matched: int = 0
    # The cases that expect exactly one value here, which is no list.
    single: int = 0
    is_left_out: bool = False
    labels: Counter[tuple[Any, Any]] = field(default_factory=Counter)
    has_labels: bool = True

    def add(self, expected: list[Any], got: list[Any] | None, normalize: Normalize) -> None:
        """`got` is None for a case that failed."""
        wanted, given = _items(expected, normalize), _items(got or [], normalize)
        self.expected += wanted.total()
        self.got += given.total()
        self.matched += (wanted & given).total()
        self.single += len(expected) == 1 and not isinstance(expected[0], list)
        if got is None:
            return
        is_right = key_of(expected, normalize) == key_of(got, normalize)
        self.wrong += not is_right
        self.is_left_out |= len(got) != 1
        if all(len(it) < 2 and not (it and isinstance(it[0], list)) for it in (expected, got)):
            label = next(iter(expected), None)
            self.labels[label, label if is_right else next(iter(got), None)] += 1
        else:
            self.has_labels = False

    def score(self, count: int, failed: int) -> FieldScore:
        right = count - failed - self.wrong
        varies = self.single < count or self.is_left_out
        precision = self.matched / self.got if varies and self.got else None
        recall = self.matched / self.expected if varies and self.expected else None
        return FieldScore(right / count, interval(right, count), precision, recall)

    def seems_a_label(self) -> bool:
        """With no schema to say so, a label is a text or a flag whose values recur."""
        values = {label for label, _ in self.labels} - {None}
        is_few = 0 < 2 * len(values) <= self.single
        return is_few and all(isinstance(it, str | bool) for it in values)

    def confusion(self) -> Confusion:
        table: Confusion = {}
        for (expected, got), count in self.labels.most_common():
            table.setdefault(expected, {})[got] = count
        return table


def scores_of(
    cases: Sequence[Case], normalize: Normalize, is_label: Callable[[str], bool] | None
) -> tuple[dict[str, FieldScore], dict[str, Confusion]]:
    """Each field's score, and each label's confusion table. A failed case has no field right."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    failed = 0
    for case in cases:
        has_failed = case.message is not None and case.got is None
        failed += has_failed
        expected = values_by_field(case.expected)
        got = {} if has_failed else values_by_field(case.got)
        for path in expected | got:
            given = None if has_failed else got.get(path, [])
            tallies[path].add(expected.get(path, []), given, normalize)
    # An object that is sometimes null is scored by its fields.
    parents = {path[:at] for path in tallies for at, it in enumerate(path) if it == "/"}
    kept = {
        path: it
        for path, it in tallies.items()
        if path not in parents or it.expected or it.got or it.wrong
    }
    confusion = {
        path: it.confusion()
        for path, it in kept.items()
        if it.has_labels and it.labels and (is_label(path) if is_label else it.seems_a_label())
    }
    return {path: it.score(len(cases), failed) for path, it in kept.items()}, confusion


def _items(values: list[Any], normalize: Normalize) -> Counter[Hashable]:
    items = (item for it in values for item in (it if isinstance(it, list) else [it]))
    return Counter(key_of(item, normalize) for item in items)
