"""List the models that open by name without the network."""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

from strictcall.models import hub, names
from strictcall.models.starter import STARTERS


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(arguments: argparse.Namespace) -> None:
    models = {model.name: model.path for model in names.downloaded()}
    width = max(map(len, [*models, "NAME"]))
    print(f"{'NAME':{width}}  {'SIZE':>7}  FILE")
    for name, path in models.items():
        print(f"{name:{width}}  {_size(path):>7}  {path}", flush=True)
    if missing := {name: starter for name, starter in STARTERS.items() if name not in models}:
        print("\nStarters for `strictcall pull NAME`:", file=sys.stderr)
        for name, starter in missing.items():
            download = f"a download of {starter.download_megabytes} MB"
            print(f"  {name}: {starter.purpose}, {download}", file=sys.stderr)


def _size(path: Path) -> str:
    total = sum(part.stat().st_size for part in hub.parts_beside(path))
    return tqdm.format_sizeof(total, "B")
