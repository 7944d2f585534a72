"""Remembers which GGUF files each commit of a repository has. The hub's cache does not."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path

from strictcall.models.starter import cache_folder

_VERSION = 1


def remembered(snapshot: Path) -> list[str] | None:
    try:
        record = json.loads(_path(snapshot).read_bytes())
        return list(map(str, record["files"])) if record["version"] == _VERSION else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def remember(snapshot: Path, files: Iterable[str]) -> None:
    """If it cannot be written, the hub is asked again when an image comes."""
    record = {"version": _VERSION, "files": [name for name in files if name.endswith(".gguf")]}
    path = _path(snapshot)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record))


def _path(snapshot: Path) -> Path:
    return cache_folder() / "listings" / snapshot.parents[1].name / f"{snapshot.name}.json"
