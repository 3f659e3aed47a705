"""Registered graphs: on disk as they were uploaded, and in memory while they are in use."""

import asyncio
import hashlib
import json
import shutil
import tempfile
import weakref
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from ..executor.describe import describe
from ..executor.planner import Planner
from ..executor.wiring import Defaults
from ..importers.files import read_model
from ..schemas.errors import NotFound, brief
from .data_folder import flush_to_disk

if TYPE_CHECKING:
    from .core import Service

_WRITE_BYTES = 1 << 20


class Choices(NamedTuple):
    """What an upload says beside its file."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None


class Graphs:
    def __init__(self, service: "Service") -> None:
        self._service, self._folder, self._planners = service, service.folder, service.planners
        self._loading: weakref.WeakValueDictionary[str, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def register(self, chunks: AsyncIterator[bytes], choices: Choices) -> dict[str, Any]:
        scratch = Path(tempfile.mkdtemp(dir=self._folder.scratch))
        # Messages about the file call it by this name.
        upload = scratch / "upload"
        try:
            with upload.open("wb") as file:
                graph_id = _identify(await _receive(chunks, file), choices)
            known = await self._folder.read(partial(_find, graph_id))
            if known is not None and (self._folder.graphs / graph_id).exists():
                return known
            planner, facts = await self._service.compute(partial(self._examine, upload, choices))
            description = {"id": graph_id, **facts}
            await asyncio.to_thread(flush_to_disk, upload)
            await self._folder.write(partial(self._insert, upload, choices, description))
            self._planners.remember(graph_id, planner, description["bytes"])
            return description
        finally:
            await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)

    async def planner(self, graph_id: str) -> Planner:
        found = self._planners.registered(graph_id)
        if found is not None:
            return found
        async with self._loading.setdefault(graph_id, asyncio.Lock()):
            return self._planners.registered(graph_id) or await self._load(graph_id)

    async def describe(self, graph_id: str) -> dict[str, Any]:
        description = await self._folder.read(partial(_find, graph_id))
        if description is None:
            raise _unknown(graph_id)
        return description

    async def page(self, after: int, limit: int) -> list[tuple[int, dict[str, Any]]]:
        """Oldest first, each with its place in the list."""
        query = "SELECT number, description FROM graphs WHERE number > ? ORDER BY number LIMIT ?"
        return await self._folder.read(
            lambda db: [(n, json.loads(text)) for n, text in db.execute(query, (after, limit))]
        )

    async def remove(self, graph_id: str) -> None:
        def delete(database: Connection) -> None:
            if not database.execute("DELETE FROM graphs WHERE id = ?", (graph_id,)).rowcount:
                raise _unknown(graph_id)

        def unlink(database: Connection) -> None:
            if _find(graph_id, database) is None:
                (self._folder.graphs / graph_id).unlink(missing_ok=True)

        await self._folder.write(delete)
        await self._service.crew.forget_graph(graph_id)
        # Only now: a crash may leave a file without its row, but never a row without its file.
        await self._folder.write(unlink)

    async def forget(self, graph_id: str) -> None:
        """After any loading of it that is under way."""
        async with self._loading.setdefault(graph_id, asyncio.Lock()):
            self._planners.forget(graph_id)

    async def _load(self, graph_id: str) -> Planner:
        query = "SELECT choices FROM graphs WHERE id = ?"
        row = await self._folder.read(lambda db: db.execute(query, (graph_id,)).fetchone())
        if row is None or not (path := self._folder.graphs / graph_id).exists():
            raise _unknown(graph_id)
        choices = Choices(
            **{key: names and tuple(names) for key, names in json.loads(row[0]).items()}
        )
        planner = await self._service.compute(partial(self._read, path, choices))
        return self._planners.remember(graph_id, planner, path.stat().st_size)

    def _read(self, path: Path, choices: Choices) -> Planner:
        model = read_model(path, self._service.limits, choices.tags, alone=True)
        return Planner(model, self._service.engine, Defaults(None, choices.inputs, choices.outputs))

    def _examine(self, path: Path, choices: Choices) -> tuple[Planner, dict[str, Any]]:
        planner = self._read(path, choices)
        return planner, {**describe(planner), "bytes": path.stat().st_size}

    def _insert(
        self, upload: Path, choices: Choices, description: dict[str, Any], database: Connection
    ) -> None:
        upload.replace(self._folder.graphs / description["id"])
        flush_to_disk(self._folder.graphs)
        database.execute(
            "INSERT OR IGNORE INTO graphs (id, choices, description) VALUES (?, ?, ?)",
            (description["id"], json.dumps(choices._asdict()), json.dumps(description)),
        )


async def _receive(chunks: AsyncIterator[bytes], file: BinaryIO) -> str:
    """Returns the content's hash."""
    content, pending = hashlib.sha256(), bytearray()

    def write() -> None:
        content.update(pending)
        file.write(pending)
        pending.clear()

    async for chunk in chunks:
        pending += chunk
        if len(pending) >= _WRITE_BYTES:
            await asyncio.to_thread(write)
    await asyncio.to_thread(write)
    return content.hexdigest()


def _identify(content: str, choices: Choices) -> str:
    """The same file with other outputs is another graph."""
    if choices == Choices():
        return content
    # No file has this hash unless it begins with a NUL, and none that does is a model.
    return hashlib.sha256(b"\0" + json.dumps([content, *choices]).encode()).hexdigest()


def _find(graph_id: str, database: Connection) -> dict[str, Any] | None:
    row = database.execute("SELECT description FROM graphs WHERE id = ?", (graph_id,)).fetchone()
    return None if row is None else dict(json.loads(row[0]))


def _unknown(graph_id: str) -> NotFound:
    return NotFound(f"no graph has the id {brief(graph_id)}; POST /v1/graphs registers one")
