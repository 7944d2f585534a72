"""Finds markup that a template's instructions teach, although its history leaves it out."""

import dataclasses
import re

from strictcall.chat.dialect import MARKER, Dialect
from strictcall.chat.reply.layout import is_distinctive


def with_taught_markup(dialect: Dialect, prompt: str) -> Dialect:
    """For calls that history shows as bare JSON. `prompt` lists tools with made-up names."""
    key = re.match(r'\{\s*("\w+")', dialect.call_open)
    if not key or is_distinctive(dialect.section_open + dialect.call_open):
        return dialect
    # An example of a call, unlike the list of tools, names none of them.
    lead = rf"(?P<marker>{MARKER.pattern})(?P<gap>\s*)(?P<list>\[)?|(?P<word>\b\w+\[)"
    found = re.search(rf'(?:{lead})\{{\s*{key[1]}\s*:\s*+(?!"zq)', prompt)
    if not found:
        return dialect
    opener, closer = found[0][: found[0].rindex("{")], ""
    if found["marker"]:
        closing = re.sub(r"^(<\|?|\[)", r"\1/", found["marker"])
        closer = found["gap"] + closing if closing in prompt[found.end() :] else ""
    taught = dataclasses.replace(dialect, origin="inferred from the chat template's instructions")
    if found["list"] or found["word"]:
        return dataclasses.replace(
            taught,
            name="json-array",
            section_open=opener,
            section_close="]" + closer,
            separator=None if dialect.separator is None else ",",
            variants=(" " + dialect.call_open,),
        )
    return dataclasses.replace(
        taught,
        name="json-object",
        section_open="",
        call_open=opener + dialect.call_open,
        call_close=dialect.call_close + closer,
        separator=None if dialect.separator is None else "\n",
        section_close="",
    )
