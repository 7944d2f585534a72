"""What the model said of each piece, kept in SQLite so that a kill leaves whole records only."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from strictcall.errors import InvalidRequestError
from strictcall.extraction import records
from strictcall.extraction.records import Record

# Format 1 had no checksums, and its keys knew a model by its file's name and size.
VERSION = 2
_APPLICATION = int.from_bytes(b"stcx")
_COLUMNS = "key BLOB PRIMARY KEY, record TEXT NOT NULL, checksum BLOB"
_DAMAGED = "a record in it is damaged. Delete the file to start afresh"


class Checkpoint:
    """A record is known by all that decided it, so it is never used for another text or job."""

    def __init__(self, path: str | os.PathLike[str], job: str, format_1_job: str | None) -> None:
        """A record of `format_1_job` moves to `job` when it is first asked for."""
        self._path = Path(path).expanduser()
        self._job = job
        self._format_1_job = format_1_job
        with self._naming_the_file():
            self._database = sqlite3.connect(
                self._path, timeout=60, isolation_level=None, check_same_thread=False
            )
            try:
                self._begin()
            except BaseException:
                self.close()
                raise

    def get(self, text: str) -> Record | None:
        with self._naming_the_file():
            key = _key(self._job, text)
            query = "SELECT record, checksum FROM pieces WHERE key = ?"
            row = self._database.execute(query, (key,)).fetchone()
            if row is None:
                return self._migrated(text)
            stored, checksum = row
            if checksum != _checksum(key, str(stored)):
                raise sqlite3.DatabaseError(_DAMAGED)
            return _loaded(stored)

    def put(self, text: str, record: Record) -> None:
        key, stored = _key(self._job, text), records.dumps(record)
        with self._naming_the_file():
            row = (key, stored, _checksum(key, stored))
            self._database.execute("INSERT OR REPLACE INTO pieces VALUES (?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()

    def _begin(self) -> None:
        execute = self._database.execute
        execute("BEGIN IMMEDIATE")
        if not execute("SELECT 1 FROM sqlite_master").fetchone():
            execute(f"PRAGMA application_id = {_APPLICATION}")
            execute(f"PRAGMA user_version = {VERSION}")
            execute(f"CREATE TABLE pieces ({_COLUMNS})")
        if execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise sqlite3.DatabaseError("it is another program's database")
        version = execute("PRAGMA user_version").fetchone()[0]
        if version == 1:
            execute("ALTER TABLE pieces ADD COLUMN checksum BLOB")
            execute(f"PRAGMA user_version = {VERSION}")
        elif version != VERSION:
            raise sqlite3.DatabaseError(f"it has format {version}; this release reads {VERSION}")
        execute("COMMIT")

    def _migrated(self, text: str) -> Record | None:
        if self._format_1_job is None:
            return None
        old = (_key(self._format_1_job, text),)
        row = self._database.execute("SELECT record FROM pieces WHERE key = ?", old).fetchone()
        if row is None:
            return None
        record = _loaded(row[0])
        self.put(text, record)
        # Otherwise another model of the same name and size would get it too.
        self._database.execute("DELETE FROM pieces WHERE key = ?", old)
        return record

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InvalidRequestError(
                f"{self._path} cannot be used as a checkpoint: {error}."
            ) from error


def _key(job: str, text: str) -> bytes:
    return hashlib.sha256(json.dumps([job, text]).encode()).digest()


def _checksum(key: bytes, stored: str) -> bytes:
    return hashlib.sha256(key + stored.encode()).digest()


def _loaded(stored: str) -> Record:
    try:
        return records.loads(stored)
    except ValueError as error:
        raise sqlite3.DatabaseError(_DAMAGED) from error
