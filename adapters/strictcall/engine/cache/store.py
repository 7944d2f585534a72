"""The files of `cache_dir`: each holds the tokens of one prefix, and the model's state after them.

Files appear by renaming, and are never changed, so processes share a folder without locks.
"""

import contextlib
import hashlib
import os
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from strictcall.errors import InvalidRequestError, warn, warn_once

# Shorter prefixes are not kept. A file's name starts with the hash of so many tokens, and of
# their scope.
SHORTEST = 256

_MAGIC, _VERSION = b"strictkv", 1
# Magic, version and fingerprint; then the size and checksum of the tokens, and of the state.
_HEADER = struct.Struct("<8sI32sIIQI")
_SUFFIX, _UNFINISHED = ".strictkv", ".strictkv-part"
# In seconds. An unfinished file that is older has lost its writer.
_ABANDONED = 60


class Entry(NamedTuple):
    path: Path
    tokens: list[int]


class _UnusableError(Exception):
    pass


class CacheStore:
    def __init__(self, folder: Path, most_bytes: int, fingerprint: bytes) -> None:
        """`fingerprint` is a SHA-256 of all that the state depends on, apart from the tokens."""
        self._folder = folder = folder.expanduser().absolute()
        self._most_bytes = most_bytes
        self._fingerprint = fingerprint
        self._writer: threading.Thread | None = None
        self._failure: str | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidRequestError(f"cache_dir={folder} cannot be a folder: {error}") from None

    def entries(self, tokens: Sequence[int], scope: str) -> list[Entry]:
        """The prefixes of this scope that begin with the same `SHORTEST` tokens."""
        self._tell_failure()
        paths = list(self._folder.glob(f"{_digest(tokens[:SHORTEST], scope)}-*{_SUFFIX}"))
        own = [path for path in paths if f"-{self._fingerprint.hex()[:16]}-" in path.name]
        if paths and not own:
            warn_once(
                f"The cache file {paths[0]} is passed over: it was made with other weights or "
                "settings.",
                RuntimeWarning,
            )
        found = ((path, self._read(path, whole=False)) for path in own)
        return [Entry(path, contents[0]) for path, contents in found if contents]

    def state(self, entry: Entry) -> bytes | None:
        contents = self._read(entry.path, whole=True)
        if not contents or contents[0] != entry.tokens:
            return None
        with contextlib.suppress(OSError):
            os.utime(entry.path)
        return contents[1]

    def put(self, tokens: Sequence[int], state: bytes | memoryview, scope: str) -> None:
        """Writes in the background, once the last write has ended."""
        self.wait()
        size = _HEADER.size + 4 * len(tokens) + len(state)
        if size > self._most_bytes:
            warn_once(
                f"A prompt's state is larger than cache_dir_bytes={self._most_bytes}, so it is "
                f"not kept in {self._folder}.",
                RuntimeWarning,
            )
        else:
            arguments = (list(tokens), state, size, scope)
            self._writer = threading.Thread(None, self._write, "strictcall-cache", arguments)
            self._writer.start()

    def wait(self) -> None:
        if self._writer:
            self._writer.join()
        self._tell_failure()

    def _tell_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            warn_once(f"Nothing could be kept in {self._folder}: {failure}.", RuntimeWarning)

    def _read(self, path: Path, *, whole: bool) -> tuple[list[int], bytes] | None:
        try:
            with path.open("rb") as file:
                return self._parse(file, whole)
        except FileNotFoundError:
            # Another process has made room.
            return None
        except OSError as error:
            warn_once(f"The cache file {path} is passed over: {error.strerror}.", RuntimeWarning)
        except _UnusableError as error:
            # So that a good one can take its place.
            tell = warn if _remove(path) else warn_once
            tell(f"The cache file {path} is passed over: {error}.", RuntimeWarning)
        return None

    def _parse(self, file: BinaryIO, whole: bool) -> tuple[list[int], bytes]:
        header = file.read(_HEADER.size)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise _UnusableError("it is no cache file")
        if len(header) < _HEADER.size:
            raise _UnusableError("it is cut short")
        _, version, fingerprint, count, tokens_sum, size, state_sum = _HEADER.unpack(header)
        if version != _VERSION:
            raise _UnusableError(f"its format is version {version}, not {_VERSION}")
        if fingerprint != self._fingerprint:
            raise _UnusableError("it was made with other weights or settings")
        if os.fstat(file.fileno()).st_size != _HEADER.size + 4 * count + size:
            raise _UnusableError("it is cut short or damaged")
        tokens = file.read(4 * count)
        state = file.read(size) if whole else b""
        if zlib.crc32(tokens) != tokens_sum or (whole and zlib.crc32(state) != state_sum):
            raise _UnusableError("it is damaged")
        return np.frombuffer(tokens, "<i4").tolist(), state

    def _write(self, tokens: list[int], state: bytes | memoryview, size: int, scope: str) -> None:
        packed = _pack(tokens)
        sums = len(tokens), zlib.crc32(packed), len(state), zlib.crc32(state)
        header = _HEADER.pack(_MAGIC, _VERSION, self._fingerprint, *sums)
        start, whole = _digest(tokens[:SHORTEST], scope), _digest(tokens, scope)
        name = f"{start}-{self._fingerprint.hex()[:16]}-{whole}"
        unfinished = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._shrink(self._most_bytes - size)
            descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=self._folder)
            with open(descriptor, "wb") as file:
                file.writelines([header, packed, state])
            with contextlib.suppress(FileNotFoundError):  # Another process has made room.
                os.replace(unfinished, self._folder / f"{name}{_SUFFIX}")
            # Another process may have written meanwhile.
            self._shrink(self._most_bytes)
        except OSError as error:
            self._failure = error.strerror
            if unfinished:
                _remove(Path(unfinished))

    def _shrink(self, most_bytes: int) -> None:
        """Removes the files that have gone unused longest. It touches none but ours.

        Unfinished files count too, since a killed process leaves its own behind.
        """
        files = []
        for path in self._folder.glob(f"*{_SUFFIX}*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                if path.suffix == _UNFINISHED and time.time() - status.st_mtime > _ABANDONED:
                    path.unlink()
                elif path.suffix in (_SUFFIX, _UNFINISHED):
                    files.append((status.st_mtime_ns, status.st_size, path))
        excess = sum(size for _, size, _ in files) - most_bytes
        for _, size, path in sorted(files):
            if excess > 0 and _remove(path):
                excess -= size


def _pack(tokens: Sequence[int]) -> bytes:
    return np.array(tokens, "<i4").tobytes()


def _digest(tokens: Sequence[int], scope: str) -> str:
    return hashlib.sha256(_pack(tokens) + scope.encode()).hexdigest()[:16]


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
