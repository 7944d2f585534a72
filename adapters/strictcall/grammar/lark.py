"""Writes rules in llguidance's dialect of Lark."""

import json
import re
from typing import assert_never

from strictcall.grammar.rules import (
    Concat,
    Either,
    JsonValue,
    Lark,
    Pattern,
    Repeat,
    Rule,
    Text,
    Through,
)


def to_lark(start: Rule) -> str:
    if isinstance(start, Lark):
        return start.source
    definitions: list[str] = []
    names: dict[Rule, str] = {}

    def reference(rule: Rule) -> str:
        if rule not in names:
            names[rule] = f"r{len(names)}"
            lazy = "[lazy]" if isinstance(rule, Through) else ""
            definitions.append(f"{names[rule]}{lazy}: {body(rule)}")
        return names[rule]

    def body(rule: Rule) -> str:
        match rule:
            case Text():
                # The lexer is greedy and never backs up, so overlapping literals would clash.
                return " ".join(json.dumps(char, ensure_ascii=False) for char in rule.text) or '""'
            case Pattern() if rule.without:
                name = names[rule].upper()
                banned = " | ".join(json.dumps(text, ensure_ascii=False) for text in rule.without)
                definitions.append(
                    f"{name}: {regex_literal(rule.regex)} & ~(/(?s:.*)/ ({banned}) /(?s:.*)/)"
                )
                return name
            case Pattern():
                return regex_literal(rule.regex)
            case Through():
                return f"{regex_literal(rule.regex)} {json.dumps(rule.marker, ensure_ascii=False)}"
            case Lark():
                return f"%lark {{\n{rule.source}\n}}"
            case Concat():
                return " ".join(map(reference, rule.parts)) or '""'
            case Either():
                return " | ".join(map(reference, rule.options))
            case Repeat():
                most = "" if rule.most is None else rule.most
                return f"{reference(rule.rule)}{{{rule.least},{most}}}"
            case JsonValue():
                return f"%json {json.dumps(rule.schema)}"
        assert_never(rule)

    return "\n".join([f"start: {reference(start)}", *definitions])


def regex_literal(regex: str) -> str:
    escapes = {"/": r"\/", "\n": r"\n", "\r": r"\r", "\\\n": r"\n", "\\\r": r"\r"}
    escaped = re.sub(r"(?s)\\.|[/\n\r]", lambda found: escapes.get(found[0], found[0]), regex)
    return f"/{escaped}/" if regex else '""'
