"""Renders a model's Jinja chat template, in a sandbox that bounds its work and its output."""

from collections.abc import Iterable, Sized
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from strictcall import exact_json
from strictcall.errors import TemplateError
from strictcall.exact_json import load_arguments

MAX_CHARACTERS = 32_000_000
# Loop iterations and calls. Some templates scan the whole history once per message.
MAX_STEPS = 10_000_000

_steps_left: ContextVar[int] = ContextVar("steps_left")


class LimitError(TemplateError):
    """A rendering went past the sandbox's limits, so another try would only take as long."""


class Template:
    def __init__(self, source: str, name: str = "chat template", **constants: Any) -> None:
        self.source = source
        self._name = name
        try:
            tree = _ENVIRONMENT.parse(source)
            # Every name that the template reads, its own variables included.
            self.names = frozenset(_meter(tree))
            self._template = _ENVIRONMENT.from_string(tree, constants)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"The {name} is broken at line {error.lineno}: {error}") from None
        except (RecursionError, SyntaxError):
            raise TemplateError(f"The {name} is nested too deeply.") from None

    def render(self, /, **variables: Any) -> str:
        _steps_left.set(MAX_STEPS)
        try:
            return _join(self._template.generate({"datetime": f"{now():%b %d %Y}", **variables}))
        except Exception as error:  # A template is a program, and can raise anything.
            kind = LimitError if isinstance(error, LimitError) else TemplateError
            raise kind(f"The {self._name} failed: {error}") from error


def now() -> datetime:
    """The clock that templates read."""
    return datetime.now()


class _Generation(Extension):
    """Hugging Face's tag for the spans that count in training. It renders its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(SandboxedEnvironment):
    """Lets templates change lists, as some need to. They are only ever given copies."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            _check_size(abs(left) * abs(right) * 1000)
        for repeated, times in ((left, right), (right, left)):
            if isinstance(times, int):
                _check_size(len(repeated) * times if isinstance(repeated, Sized) else 0)
                _check_size(times.bit_length() * 1000)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _spend(10)
        for argument in args:
            _bounded(argument)
        return _bounded(super().call(context, function, *args, **kwargs))


def _meter(tree: nodes.Template) -> Iterable[str]:
    """Makes loops count their steps and assignments check their size. Yields the names read."""

    def through(name: str, node: Any) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)

    for node in list(tree.find_all((nodes.For, nodes.Assign, nodes.Name))):
        if isinstance(node, nodes.For):
            node.iter = through("_counted", node.iter)
        elif isinstance(node, nodes.Assign):
            node.node = through("_bounded", node.node)
        elif isinstance(node, nodes.Name) and node.ctx == "load":
            yield node.name


@jinja2.pass_context  # Keeps Jinja from running it at compile time.
def _counted(_: Context, items: Any) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    _spend(len(items))
    return items


@jinja2.pass_context
def _written(_: Context, value: Any) -> Any:
    """Output also costs steps, since a macro or a block gathers it before it is measured."""
    _spend(len(value) // 16 if isinstance(value, str) else 0)
    return value


def _spend(steps: int) -> None:
    _steps_left.set(left := _steps_left.get() - steps)
    if left < 0:
        raise LimitError(f"it takes more than {MAX_STEPS:,} steps")


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list):
        _check_size(len(value))
    return value


def _check_size(size: float) -> None:
    if size > MAX_CHARACTERS:
        raise LimitError(f"it makes a value of more than {MAX_CHARACTERS:,} characters")


def _join(chunks: Iterable[str]) -> str:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        _check_size(size := size + len(chunk))
    return "".join(parts)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML and sorts keys; models were trained without either.
    return exact_json.dumps(
        value, ensure_ascii=ensure_ascii, default=_plain, allow_nan=True, **options
    )


def _plain(value: Any) -> Any:
    return None if isinstance(value, jinja2.Undefined) else list(value)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


_ENVIRONMENT = _Sandbox(
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,
    finalize=_written,
    extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do", _Generation],
)
_ENVIRONMENT.concat = _join  # type: ignore[method-assign]
_ENVIRONMENT.filters.update(
    tojson=_to_json,
    from_json=load_arguments,
    fromjson=load_arguments,
    _counted=_counted,
    _bounded=_bounded,
)
_ENVIRONMENT.tests["float"] = lambda value: isinstance(value, float | Decimal)
_ENVIRONMENT.globals.update(
    raise_exception=_refuse, strftime_now=lambda pattern: now().strftime(pattern)
)
