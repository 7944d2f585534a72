"""Finds which branches of a `oneOf` may share a value, without comparing each with each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from strictcall.schema.read.document import aliased
from strictcall.schema.solve.value_sets import KINDS, PLAIN, Constants, Datum, Objects, ValueSet

# A class of values, and a group within it.
_Group = tuple[type | None, Datum | str]
# Every value set of a class; those that may hold any value of it; objects that may lack the tag.
_ALL, _ANY, _UNTAGGED = "all", "any", "untagged"


class Overlaps:
    """Branches are apart if their types, their constants or the values of their tag differ."""

    def __init__(self, branches: Sequence[Sequence[ValueSet]], required: Sequence[str]) -> None:
        """Objects have the members `required`, whatever their branch says."""
        self._required = set(required)
        self._tag = _best_tag([it for branch in branches for it in branch])
        self._groups: defaultdict[_Group, set[int]] = defaultdict(set)
        self._whole: defaultdict[type, set[int]] = defaultdict(set)
        for number, branch in enumerate(branches):
            for value_set in branch:
                if value_set is PLAIN.get(type(value_set)):
                    self._whole[type(value_set)].add(number)
                for kind, group in self._memberships(value_set):
                    self._groups[kind, group].add(number)
                    self._groups[kind, _ALL].add(number)

    def cover(self, number: int, value_set: ValueSet) -> bool:
        """Whether another branch takes every value of this set's type."""
        whole = self._whole[type(value_set)]
        return len(whole) > (number in whole)

    def of(self, number: int, value_set: ValueSet, most: int) -> list[int] | None:
        """The other branches that may share a value with it. None if they are over `most`."""
        found = {number}
        for kind, group in self._memberships(value_set):
            for other in (_ALL,) if group == _ANY else (group, _ANY):
                members = self._groups.get((kind, other), ())
                if len(members) > most + 1:
                    return None
                found.update(members)
        return sorted(found - {number}) if len(found) <= most + 1 else None

    def _memberships(self, value_set: ValueSet) -> Iterator[_Group]:
        if isinstance(value_set, Constants):
            for datum in value_set.values:
                kind = KINDS.get(type(datum.value))
                yield kind, _ANY if kind is Objects else datum
        elif self._tag is not None and (tags := _listed(value_set, self._tag)) is not None:
            assert isinstance(value_set, Objects)
            yield from ((Objects, tag) for tag in tags)
            if self._tag not in self._required and self._tag not in value_set.required:
                yield Objects, _UNTAGGED
        else:
            yield type(value_set), _ANY


def _best_tag(value_sets: list[ValueSet]) -> str | None:
    """The member that tells the most objects apart."""
    uses: Counter[tuple[str, Datum]] = Counter()
    for value_set in value_sets:
        for name in value_set.names() if isinstance(value_set, Objects) else ():
            uses.update((name, it) for it in (_listed(value_set, name) or ())[:1])
    scores = Counter(name for name, _ in uses)
    return max(scores, key=scores.__getitem__, default=None)


def _listed(value_set: ValueSet, name: str) -> list[Datum] | None:
    """At least the values that an object may have under `name`, if its schema lists them."""
    for node, negated_by in value_set.slot(name) if isinstance(value_set, Objects) else ():
        parts = (node, node.keywords.get("$ref"), *node.keywords.get("allOf", ()))
        for found in (aliased(it).keywords for it in parts if it and not negated_by):
            if "const" in found or "enum" in found:
                return list(map(Datum, [found["const"]] if "const" in found else found["enum"]))
    return None
