"""Chat with a model in the terminal."""

import argparse
import contextlib
import importlib
import io
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

from strictcall.cli.loading import add_load_options, load_options
from strictcall.errors import ContextOverflowError, InvalidRequestError
from strictcall.model import Model
from strictcall.models import names

_QUOTES = '"""'
_HELP = (
    f"/clear starts again, /exit ends, Ctrl-C stops a reply. Put {_QUOTES} around several lines."
)
# A terminal would take these in a reply for commands.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", default="granite", help=f"{names.HELP} (default: %(default)s)")
    add("--system", metavar="TEXT", help="the system message")
    add("--temperature", type=float, help="default: 0.2")
    add("--max-tokens", type=int, help="for each reply (default: the rest of the context)")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    start = [{"role": "system", "content": arguments.system}] if arguments.system else []
    options = {"temperature": arguments.temperature, "max_tokens": arguments.max_tokens}
    messages = start
    with Model(arguments.model, **load_options(arguments)) as model:
        for text in _typed_messages():
            if text in ("/exit", "/bye", "/quit"):
                return
            if text == "/clear":
                messages = start
            elif re.fullmatch(r"/(\w+|\?)", text):
                print(_HELP, file=sys.stderr)
            else:
                messages = _answer(model, messages, text, options)


def _answer(
    model: Model, history: list[dict[str, str]], text: str, options: dict[str, Any]
) -> list[dict[str, str]]:
    """Prints the reply, and returns the conversation with it."""
    messages = [*history, {"role": "user", "content": text}]
    try:
        chunks = model.create_chat_completion(messages, stream=True, **options)
    except ContextOverflowError as error:
        if not sys.stdin.isatty():
            raise
        print(f"{error}\nType /clear to start again.", file=sys.stderr)
        return history
    reply, ending = "", None
    with contextlib.closing(chunks), contextlib.suppress(*_interruptions()):
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            delta, ending = choice["delta"], choice["finish_reason"]
            reply += delta.get("content") or ""
            for field, stream in (("reasoning_content", sys.stderr), ("content", sys.stdout)):
                print(_CONTROLS.sub("\ufffd", delta.get(field) or ""), end="", file=stream)
                stream.flush()
    print(flush=True)
    if ending == "length":
        print("(Cut off by --max-tokens, or by the end of the context.)", file=sys.stderr)
    return [*messages, {"role": "assistant", "content": reply}]


def _interruptions() -> list[type[BaseException]]:
    """At a terminal, Ctrl-C ends only the reply."""
    return [KeyboardInterrupt] if sys.stdin.isatty() else []


def _typed_messages() -> Iterator[str]:
    lines = _terminal_lines() if sys.stdin.isatty() else _piped_lines()
    for line in lines:
        text = line.strip()
        if text.startswith(_QUOTES):
            block = []
            for part in itertools.chain([text.removeprefix(_QUOTES)], lines):
                block.append(part)
                if part.rstrip().endswith(_QUOTES):
                    break
            text = "\n".join(block).strip().removesuffix(_QUOTES).strip()
        if text:
            yield text


def _terminal_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # It gives `input` editing keys; Windows has its own.
        importlib.import_module("readline")
    print(_HELP, file=sys.stderr)
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    print()


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        yield from (line.rstrip("\r\n") for line in sys.stdin)
    except UnicodeDecodeError:
        raise InvalidRequestError("The input is not UTF-8; save it so.") from None
