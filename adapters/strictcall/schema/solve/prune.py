"""Removes the shapes that no finite value has, so that a grammar never leads into a dead end."""

from collections import defaultdict

from strictcall.cancellation import checkpoint
from strictcall.schema.shapes import Array, Object, Shape, Value


def prune(root: Value, values: list[Value]) -> str | None:
    """Returns the path of the subschema to blame if nothing is left of `root`."""
    parents: dict[Value, dict[Value, None]] = defaultdict(dict)
    for value in values:
        for shape in value.shapes:
            for child in shape.children():
                parents[child][value] = None
    live: set[Value] = set()
    # Children mostly come after their parents, so this is close to one pass.
    waiting = dict.fromkeys(values)
    while waiting:
        checkpoint()
        value, _ = waiting.popitem()
        if value not in live and any(_possible(shape, live) for shape in value.shapes):
            live.add(value)
            waiting.update(parents[value])
    if root not in live:
        return _blame(root, live)
    for value in values:
        value.shapes = [_trimmed(shape, live) for shape in value.shapes if _possible(shape, live)]
    return None


def reachable(root: Value) -> list[Value]:
    values, seen = [root], {root}
    for value in values:
        for shape in value.shapes:
            for child in shape.children():
                if child not in seen:
                    seen.add(child)
                    values.append(child)
    return values


def _needed(shape: Shape) -> list[Value]:
    if isinstance(shape, Object):
        return [member.value for member in shape.members if member.required]
    if isinstance(shape, Array):
        rest = [shape.rest] if shape.rest and shape.least > len(shape.prefix) else []
        return [*shape.prefix[: shape.least], *rest, *filter(None, [shape.witness])]
    return []


def _possible(shape: Shape, live: set[Value]) -> bool:
    if not isinstance(shape, Array | Object):
        return True
    needed = _needed(shape)
    if not live.issuperset(needed) or (shape.most is not None and shape.least > shape.most):
        return False
    if isinstance(shape, Array):
        return True
    if shape.most is not None and len(needed) + shape.needs_extra > shape.most:
        return False
    if not shape.least and not shape.needs_extra:
        return True
    if any(extra.value in live for extra in shape.extras):
        return True
    return not shape.needs_extra and shape.least <= sum(it.value in live for it in shape.members)


def _trimmed(shape: Shape, live: set[Value]) -> Shape:
    if isinstance(shape, Object):
        shape.members = tuple(member for member in shape.members if member.value in live)
        shape.extras = tuple(extra for extra in shape.extras if extra.value in live)
    elif isinstance(shape, Array):
        size = next((at for at, it in enumerate(shape.prefix) if it not in live), len(shape.prefix))
        if size < len(shape.prefix) or shape.rest not in live or shape.most == size:
            shape.prefix, shape.rest, shape.most = shape.prefix[:size], None, size
    return shape


def _blame(value: Value, live: set[Value]) -> str:
    path, seen = "#", set()
    while value not in seen:
        seen.add(value)
        path = next((term.node.path for term in value.slot if term.node.path != "#"), path)
        if len(value.shapes) == 1:
            value = next((it for it in _needed(value.shapes[0]) if it not in live), value)
    return path
