"""Renders a model's Jinja chat template, in a sandbox."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from strictcall.errors import TemplateError


class Template:
    def __init__(self, source: str, name: str = "chat template", **constants: Any) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            constants,
            raise_exception=_refuse,
            strftime_now=lambda pattern: datetime.now().strftime(pattern),
        )
        self._name = name
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"The {name} is broken at line {error.lineno}: {error}") from None

    def render(self, **variables: Any) -> str:
        try:
            return self._template.render(variables)
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateError(f"The {self._name} failed: {error}") from error


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys; models were trained without either.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
