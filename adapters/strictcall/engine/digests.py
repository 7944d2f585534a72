"""The digest of a model's file. A large one is read once, and remembered until it changes."""

import contextlib
import functools
import hashlib
import json
import logging
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from strictcall.engine.placement.hardware import available_cpus
from strictcall.models.starter import cache_folder

_VERSION = 1
# Blocks are hashed apart, so that several cores share the work.
_BLOCK_BYTES = 8 * 2**20
_MOST_THREADS = 8
_SECOND = 10**9

_logger = logging.getLogger("strictcall.engine")


class Stamp(NamedTuple):
    """What tells one version of a file from the next, without reading it."""

    path: str
    size: int
    modified: int
    # Unlike `modified`, no program can set it back.
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        try:
            status = path.stat()
        except OSError:
            return None
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(str(path.resolve()), status.st_size, *times, status.st_ino)

    def is_current(self) -> bool:
        return Stamp.of(Path(self.path)) == self

    def is_settled(self) -> bool:
        """A write within the same tick of the file system's clock would leave it as it is."""
        tick = _SECOND // 50 if self.changed % _SECOND else 2 * _SECOND
        return abs(time.time_ns() - self.changed) > tick


class ModelFile:
    """A file as it was when a model was loaded from it."""

    def __init__(self, path: Path) -> None:
        self._stamp = Stamp.of(path)

    @functools.cached_property
    def digest(self) -> str:
        """Random if the file was replaced before it could be read, so that nothing matches it."""
        if self._stamp:
            with contextlib.suppress(OSError):
                if digest := _remembered(self._stamp) or _read(self._stamp):
                    return digest
        return secrets.token_hex(32)


def _read(stamp: Stamp) -> str | None:
    def block(offset: int) -> bytes:
        with open(stamp.path, "rb") as file:
            file.seek(offset)
            return hashlib.sha256(file.read(_BLOCK_BYTES)).digest()

    if not stamp.is_current():
        return None
    is_settled = stamp.is_settled()
    _logger.info("Reading %s for its digest.", stamp.path)
    with ThreadPoolExecutor(min(_MOST_THREADS, available_cpus()), "strictcall-digest") as pool:
        blocks = b"".join(pool.map(block, range(0, stamp.size, _BLOCK_BYTES)))
    if not stamp.is_current():
        return None
    digest = hashlib.sha256(blocks).hexdigest()
    if is_settled and stamp.size > _BLOCK_BYTES:
        _remember(stamp, digest)
    return digest


def _remembered(stamp: Stamp) -> str | None:
    try:
        record = json.loads(_record_path(stamp).read_bytes())
        fits = record["version"] == _VERSION and record["stamp"] == list(stamp)
        return str(record["digest"]) if fits else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _remember(stamp: Stamp, digest: str) -> None:
    """A record that is cut short is no JSON, so it need not be written atomically."""
    path = _record_path(stamp)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": _VERSION, "stamp": stamp, "digest": digest}))
    except OSError as error:
        _logger.warning(
            "The next process will read %s again for its digest: %s. "
            "STRICTCALL_CACHE names another folder.",
            stamp.path,
            error,
        )


def _record_path(stamp: Stamp) -> Path:
    name = hashlib.sha256(stamp.path.encode(errors="replace")).hexdigest()[:32]
    return cache_folder() / "digests" / f"{name}.json"
