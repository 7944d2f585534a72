"""The `strictcall` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence

import strictcall
from strictcall.cli import chat, demo, doctor, evaluate, extract, inspect, listing, pull, serve

_COMMANDS = {
    "chat": chat,
    "demo": demo,
    "doctor": doctor,
    "eval": evaluate,
    "extract": extract,
    "inspect": inspect,
    "list": listing,
    "pull": pull,
    "serve": serve,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="strictcall", description="Schema-valid tool calls from local llama.cpp models."
    )
    parser.add_argument("--version", action="version", version=strictcall.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Markers, keys and paths hold letters that a Windows pipe or the C locale cannot spell.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _COMMANDS[arguments.command].run(arguments)
    except strictcall.StrictCallError as error:
        print(f"strictcall: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
