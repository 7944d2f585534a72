"""Works out how a template writes a call's arguments, from renderings that differ only in them."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from strictcall.chat.dialect import Notation, Tags, atoms, common_prefix, common_suffix
from strictcall.chat.discover.probe import KEY, OTHER_KEY, OTHER_VALUE, VALUE

# Gives the rendering of one call with these arguments.
Render = Callable[[dict[str, Any]], str]

_SAMPLES: dict[str, tuple[Any, str]] = {
    "integer": (73519, r"73519"),
    "number": (73.519, r"73\.519"),
    "boolean": (True, r"[Tt]rue"),
    "null": (None, r"null|None"),
    "array": ([73519], r"\[\s*73519\s*\]"),
    "object": ({}, r"\{\}"),
}


class InferenceError(Exception):
    """Says why a template's syntax was not understood."""


def infer_arguments(render: Render) -> tuple[Tags | None, Notation, str]:
    """Also returns how the template writes the arguments `{KEY: VALUE}`."""
    one = render({KEY: VALUE})
    backwards = render({OTHER_KEY: OTHER_VALUE, KEY: VALUE})
    sorted_keys = backwards.find(KEY) < backwards.find(OTHER_KEY)
    two = render({KEY: VALUE, OTHER_KEY: OTHER_VALUE})
    if found := re.search(rf"""\{{\s*(["']){KEY}\1(\s*:\s*)\1{VALUE}\1\s*\}}""", one):
        comma = split(two, VALUE + found[1], found[1] + OTHER_KEY)[1]
        indented = "\n" in comma
        notation = Notation(", " if indented else comma, found[2], found[1], indented, sorted_keys)
        return None, notation, found[0]
    tags = _with_types(_string_tags(one, two, render({})), render)
    nested = render({KEY: {OTHER_KEY: [VALUE, OTHER_VALUE]}})
    notation = Notation(sorted_keys=sorted_keys)
    if tags.opening(OTHER_KEY, "array") in nested and not tags.quoted:
        before, _, after = tags.opening("{key}", "string").partition("{key}")
        item = re.search(rf"{re.escape(before)}(\w+){re.escape(after)}{VALUE}", nested)
        tags = dataclasses.replace(tags, item=item[1] if item else None)
    else:
        notation = _notation(nested, sorted_keys)
    quote = _quote(one, tags, notation)
    if quote in ("'", '"'):
        notation = dataclasses.replace(notation, quote="'")
    written = tags.opening(KEY, "string") + quote + VALUE + quote + tags.closing(KEY)
    return _with_wrapper(tags, render), notation, tags.start + written + tags.end


def split(text: str, *marks: str) -> list[str]:
    """The pieces of `text` around `marks`, which must come in this order."""
    pieces = []
    for mark in marks:
        piece, found, text = text.partition(mark)
        if not found:
            raise InferenceError("it leaves out a part of a call")
        pieces.append(piece)
    return [*pieces, text]


def _string_tags(one: str, two: str, none: str) -> Tags:
    before, middle, after = split(one, KEY, VALUE)
    after = after.replace(KEY, "{key}")
    gap = split(two, VALUE, OTHER_KEY)[1].replace(KEY, "{key}")
    close = common_prefix(after, gap)
    close = close.rstrip() or close
    if keyed := [index for index, atom in enumerate(atoms(close)) if "{key}" in atom]:
        close = "".join(atoms(close)[: keyed[-1] + 1])
    opener = common_suffix(before, gap.removeprefix(close)).lstrip()
    before, after = before.removesuffix(opener), after.removeprefix(close)
    head = common_prefix(none, before)
    tail = common_suffix(none.removeprefix(head), after)
    return Tags(
        open=opener + "{key}" + middle,
        close=close,
        separator=gap.removeprefix(close).removesuffix(opener),
        start=before.removeprefix(head),
        end=after.removesuffix(tail),
        empty=none.removeprefix(head).removesuffix(tail),
    )


def _with_types(tags: Tags, render: Render) -> Tags:
    """Tells apart what a string's tags have for being a string's: quotes, or a named type."""
    if not tags.value_end:
        raise InferenceError("nothing shows where an argument's value ends")
    opener, _, string_middle = tags.open.partition("{key}")
    middles = {}
    for kind, (value, spelling) in _SAMPLES.items():
        # The last match counts, since a tag may name the type "null".
        text = render({KEY: value}).partition(KEY)[2].partition(tags.value_end)[0]
        if found := re.match(rf"(?s)(.*)(?:{spelling})", text):
            middles[kind] = found[1]
    middle = middles.get("integer", string_middle)
    quote = string_middle.removeprefix(middle) if string_middle.startswith(middle) else ""
    if quote and tags.close.startswith(quote):
        opening, close = opener + "{key}" + middle, tags.close.removeprefix(quote)
        return dataclasses.replace(tags, open=opening, close=close, quoted=True)
    if middle == string_middle:
        return tags
    typed = tuple((kind, opener + "{key}" + text) for kind, text in middles.items())
    return dataclasses.replace(tags, typed=typed)


def _notation(nested: str, sorted_keys: bool) -> Notation:
    _, before, between, after = split(nested, OTHER_KEY, VALUE, OTHER_VALUE)
    colon, _, quote = before.partition("[")
    indented, quote = "\n" in quote, quote.strip()
    if not quote or not after.startswith(quote):
        raise InferenceError("its lists and objects are in no known notation")
    comma = ", " if indented else between.removeprefix(quote).removesuffix(quote)
    return Notation(comma, colon.removeprefix(quote), quote, indented, sorted_keys)


def _quote(one: str, tags: Tags, notation: Notation) -> str:
    if not tags.quoted:
        return ""
    return notation.quote if notation.raw else one[one.index(VALUE) - 1]


def _with_wrapper(tags: Tags, render: Render) -> Tags:
    text = f"{VALUE}\n<&{OTHER_VALUE}"
    opening, closing = map(re.escape, (tags.opening(KEY, "string"), tags.closing(KEY)))
    found = re.search(rf"{opening}(.+?){re.escape(text)}(.+?){closing}", render({KEY: text}))
    if found and not tags.quoted:
        return dataclasses.replace(tags, wrapper=(found[1], found[2]))
    return tags
