"""The values of one set that are not in another: how `not`, `oneOf` and `if` reach a grammar."""

import itertools
from collections.abc import Callable, Iterator

from strictcall.schema.solve.value_sets import (
    IMPOSSIBLE,
    KINDS,
    Arrays,
    Bound,
    Check,
    Constants,
    Layer,
    Numbers,
    Objects,
    Strings,
    Subschemas,
    Term,
    ValueSet,
    both,
    exact,
    meet,
)

# Whether a slot may hold any value. In doubt, it says yes.
Possible = Callable[[Subschemas], bool]


def without_constants(value_set: ValueSet, listed: Constants, blame: Check) -> list[ValueSet]:
    values = [it.value for it in listed.values if KINDS.get(type(it.value)) is type(value_set)]
    if not values:
        return [value_set]
    ways: list[ValueSet] = []
    if isinstance(value_set, Strings):
        ways.append(Strings(excluded=tuple(values)))
    elif isinstance(value_set, Numbers):
        cuts = [None, *(Bound(exact(value), True) for value in sorted(values)), None]
        ways += (Numbers(low=low, high=high) for low, high in itertools.pairwise(cuts))
    elif isinstance(value_set, Arrays | Objects) and not any(values):
        ways.append(type(value_set)(least=1))
    else:
        ways.append(type(value_set)(deferred_checks=frozenset({blame})))
    return [met for way in ways if (met := meet(value_set, way))]


def outside(
    value_set: ValueSet, other: ValueSet, blame: Check, possible: Possible
) -> Iterator[ValueSet]:
    """Each way in which a value of `value_set` may fail to be one of `other`, of the same type."""
    kind, unsure = type(value_set), frozenset({blame})
    if other.deferred_checks - value_set.deferred_checks or (
        other.narrowed and not _shared(value_set, other)
    ):
        yield kind(deferred_checks=unsure)
    if isinstance(value_set, Numbers) and isinstance(other, Numbers):
        if other.low:
            yield Numbers(high=Bound(other.low.value, not other.low.exclusive))
        if other.high:
            yield Numbers(low=Bound(other.high.value, not other.high.exclusive))
        if other.integer is not None:
            yield Numbers(integer=not other.integer)
        step = value_set.step or (1 if value_set.integer else None)
        if other.step and (step is None or step % other.step):
            yield Numbers(deferred_checks=unsure)
        return
    assert isinstance(value_set, Strings | Arrays | Objects)
    assert isinstance(other, Strings | Arrays | Objects)
    if other.least > value_set.least:
        yield type(value_set)(most=other.least - 1)
    if other.most is not None:
        yield type(value_set)(least=other.most + 1)
    match value_set, other:
        case Strings(), Strings():
            unshared = [it for it in other.patterns if it not in value_set.patterns]
            yield from (Strings(banned=(it,)) for it in unshared)
        case Arrays(), Arrays():
            yield from _outside_arrays(value_set, other, blame, possible)
        case Objects(), Objects():
            yield from _outside_objects(value_set, other, blame, possible)


def _shared(value_set: ValueSet, other: ValueSet) -> bool:
    if isinstance(value_set, Strings) and isinstance(other, Strings):
        return set(other.patterns) <= set(value_set.patterns)
    return False


def _breaches(
    own: Subschemas, other: Subschemas, blame: Check, possible: Possible
) -> Iterator[Subschemas]:
    """For each term of `other` that a value in `own` can break, the term that says it does."""
    for term in other:
        breach = (Term(term.node, None if term.negated_by else blame),)
        if term not in own and possible(both(own, breach)):
            # Where no value is in both, the breach goes without saying.
            yield breach if possible(both(own, (term,))) else ()


def _outside_arrays(
    value_set: Arrays, other: Arrays, blame: Check, possible: Possible
) -> Iterator[Arrays]:
    size = max(len(value_set.prefix), len(other.prefix))
    for index in range(size):
        for breach in _breaches(value_set.slot(index), other.slot(index), blame, possible):
            yield Arrays(least=index + 1, prefix=((),) * index + (breach,))
    for breach in _breaches(value_set.slot(size), other.slot(size), blame, possible):
        if not breach:
            yield Arrays(least=size + 1)
        elif size:
            yield Arrays(least=size + 1, deferred_checks=frozenset({blame}))
        else:
            yield Arrays(least=1, contains=((breach, blame),))
    for slot, _ in other.contains:
        yield Arrays(rest=(Term(slot[0].node, blame),) if slot else IMPOSSIBLE)


def _outside_objects(
    value_set: Objects, other: Objects, blame: Check, possible: Possible
) -> Iterator[Objects]:
    for name in other.required:
        yield Objects(absent=frozenset({name}))
    names = list(dict.fromkeys([*value_set.names(), *other.names(), *sorted(other.absent)]))
    for name in names:
        for breach in _breaches(value_set.slot(name), other.slot(name), blame, possible):
            yield Objects(required=(name,), layers=(Layer({name: breach}),) if breach else ())
    if any(layer.rest == IMPOSSIBLE and not layer.patterns for layer in value_set.layers):
        if other.keys and other.keys != value_set.keys:
            yield Objects(least=1, deferred_checks=frozenset({blame}))
        return
    unshared = [layer for layer in other.layers if layer not in value_set.layers]
    known = Layer(dict.fromkeys(names, ()))
    if any(layer.rest == IMPOSSIBLE and not layer.patterns for layer in unshared):
        yield Objects(layers=(known,), needs_extra=True)
    elif other.keys and other.keys != value_set.keys:
        yield Objects(least=1, deferred_checks=frozenset({blame}))
    elif any(layer.rest or any(slot for _, slot in layer.patterns) for layer in unshared):
        yield Objects(layers=(known,), needs_extra=True, deferred_checks=frozenset({blame}))
