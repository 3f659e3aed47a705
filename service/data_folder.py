"""The data folder: an SQLite database, and the files of registered graphs.

    flowlane.sqlite3    its user_version is the folder's format
    graphs/ID           each as it was uploaded
    processes/NAME/     a running server's scratch space, which it keeps locked

Several servers may share a folder. The lock tells one that died from one that is busy.
"""

import asyncio
import fcntl
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..schemas.errors import InvalidArgument
from .settings import spelled

T = TypeVar("T")

# Entry N takes a folder from format N to N + 1. Add to this list; never change an entry.
_MIGRATIONS = [
    """
    CREATE TABLE graphs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        choices TEXT NOT NULL,
        description TEXT NOT NULL
    );
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        state TEXT NOT NULL,
        idempotency_key TEXT UNIQUE,
        digest BLOB,
        json_length INTEGER,
        result_json_length INTEGER,
        error TEXT,
        progress REAL NOT NULL DEFAULT 0,
        process TEXT,
        crashes INTEGER NOT NULL DEFAULT 0,
        writes INTEGER NOT NULL DEFAULT 0,
        created REAL NOT NULL,
        started REAL,
        finished REAL
    );
    CREATE INDEX jobs_by_state ON jobs (state, number);
    CREATE INDEX jobs_by_finish ON jobs (finished);
    CREATE TABLE job_chunks (
        number INTEGER PRIMARY KEY,
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        data BLOB NOT NULL
    );
    CREATE INDEX job_chunks_by_job ON job_chunks (job)
    """
]
FORMAT = len(_MIGRATIONS)


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.graphs, self._processes = root / "graphs", root / "processes"
        self.process = secrets.token_hex(8)
        self.scratch = self._processes / self.process
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                root / "flowlane.sqlite3", timeout=30, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise _unusable(root, error) from None
        try:
            self._prepare(root)
        except (OSError, sqlite3.Error, InvalidArgument) as error:
            self._database.close()
            raise _unusable(root, error) from None
        self._thread = ThreadPoolExecutor(1, "flowlane-database")

    def _prepare(self, root: Path) -> None:
        database = self._database
        database.row_factory = sqlite3.Row
        _format(database)
        database.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 16777216"
        )
        self._transact(self._join, "IMMEDIATE")

    def _join(self, database: sqlite3.Connection) -> None:
        """In a transaction, so that servers that start together take turns."""
        for migration in _MIGRATIONS[_format(database) :]:
            for statement in migration.split(";"):
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT}")
        self.graphs.mkdir(exist_ok=True)
        self.scratch.mkdir(parents=True)
        self._lock = os.open(self.scratch, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        for scratch in self._processes.iterdir():
            if not self.is_alive(scratch.name):
                shutil.rmtree(scratch, ignore_errors=True)

    def is_alive(self, process: str) -> bool:
        try:
            folder = os.open(self._processes / process, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._transact, work, "DEFERRED"))

    async def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`work` is one transaction, and is on the disk when this returns."""
        return await asyncio.wrap_future(self._thread.submit(self._transact, work, "IMMEDIATE"))

    def _transact(self, work: Callable[[sqlite3.Connection], T], mode: str) -> T:
        self._database.execute(f"BEGIN {mode}")
        with self._database:
            return work(self._database)

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
        os.close(self._lock)


def flush_to_disk(path: Path) -> None:
    """A file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _format(database: sqlite3.Connection) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise InvalidArgument(
            f"a newer Flowlane wrote it in format {found}, and this one reads up to format "
            f"{FORMAT}; upgrade Flowlane"
        )
    return found


def _unusable(root: Path, error: Exception) -> InvalidArgument:
    why = error.strerror if isinstance(error, OSError) else error
    return InvalidArgument(f"cannot use the data folder '{root}' ({spelled('data_dir')}): {why}")
