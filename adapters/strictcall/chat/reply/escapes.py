r"""Reads the escapes of a quoted string whose writer may have left backslashes unescaped.

`\times` is valid JSON for a tab and `imes`, so only the text around it can tell what was meant.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_THEMSELVES = "\"'\\/"
_WORD = re.compile(r"[^\W_]*")
_DRIVE = re.compile(r"(?<!\w)[A-Za-z]:\\(?![\\n])|^[A-Za-z]:\\(?!\\)")


def unescape(raw: str, conversation: str) -> str:
    """`conversation` is as `plain_text` gives it."""
    escapes = list(_ESCAPE.finditer(raw))
    literal = {found.start() for found in escapes if _is_literal(found, conversation)}
    if drive := _DRIVE.search(raw):
        literal.add(drive.end() - 1)

    def read(found: re.Match[str]) -> str:
        escape = found[1]
        if found.start() in literal or (literal and _goes_with(found, literal)):
            return found[0]
        if len(escape) > 1:
            return chr(int(escape[1:], 16))
        return _CONTROLS.get(escape, escape)

    # Joins the halves of surrogate pairs.
    return _ESCAPE.sub(read, raw).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def may_be_unescaped(text: str, conversation: str) -> bool:
    """Whether a control character in a parsed string may have been meant as a backslash."""
    controls = r"[\x08\f\t\r\n]" if "\\" in conversation else r"[\x08\f]|:[\t\r\n]"
    return bool(re.search(rf"(?:{controls})\w", text))


def plain_text(texts: Iterable[str]) -> str:
    """The texts, in which a backslash is one. In a tool's JSON it may only begin an escape."""
    parts = []
    for text in texts:
        value = text
        if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
            with contextlib.suppress(ValueError, RecursionError):
                value = "\n".join(_strings(json.loads(text)))
        parts.append(value)
    return "\n".join(parts)


def _is_literal(found: re.Match[str], conversation: str) -> bool:
    escape, raw = found[1], found.string
    if escape in _THEMSELVES:
        return False
    if len(escape) > 1:
        return escape[0] == "x" and found[0] in conversation
    if escape not in _CONTROLS:
        return True
    word = _WORD.findall(raw, found.end())[0]
    if escape in "bf" and word[:1].isalpha():
        return _CONTROLS[escape] + word not in conversation
    # Line breaks are common, so for them the character before has to agree as well.
    before = raw[max(0, found.start() - 1) : found.start()] if escape == "n" else ""
    spelled = re.escape(before + found[0] + word) + r"(?![^\W_])"
    return bool(word and re.search(spelled, conversation)) and (
        before + _CONTROLS[escape] + word not in conversation
    )


def _goes_with(found: re.Match[str], literal: set[int]) -> bool:
    """Whether it stands in one path or formula with a backslash that is known to be literal."""
    raw, at = found.string, found.start()
    if found[1] not in _CONTROLS or not raw[found.end() : found.end() + 1].islower():
        return False
    start = raw.rfind(" ", 0, at) + 1
    end = raw.find(" ", at)
    return found[1] != "n" or any(start <= it < (len(raw) if end < 0 else end) for it in literal)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
