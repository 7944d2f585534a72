"""Download models, or bring them up to date, and print their paths."""

import argparse

from strictcall.models import names
from strictcall.models.starter import STARTERS


def configure(parser: argparse.ArgumentParser) -> None:
    described = f"owner/repo:Q4_K_M, or a starter: {', '.join(STARTERS)}"
    parser.add_argument("models", nargs="+", metavar="model", help=described)


def run(arguments: argparse.Namespace) -> None:
    for name in arguments.models:
        print(names.resolve(name, refresh=True).path, flush=True)
