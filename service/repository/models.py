"""All the models under `--models`, and the polling that follows changes to them."""

import asyncio
import ctypes
import gc
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from ...executor.engine import Engine
from ...importers.folders import path_inside
from ...schemas.errors import Error, InvalidArgument, NotFound, Unavailable, brief, suggestion
from ..failures import Elsewhere
from ..metrics import Metrics
from ..settings import Settings, spelled
from .config import Config
from .layout import Source, explained, find_models
from .model import Model
from .version import Version

logger = logging.getLogger("flowlane")
T = TypeVar("T")


class Repository:
    def __init__(
        self, settings: Settings, engine: Engine, metrics: Metrics, is_keeper: bool
    ) -> None:
        self.settings, self.engine, self._is_keeper = settings, engine, is_keeper
        self._root = settings.models and settings.models.absolute()
        self._sources: dict[str, Source] = {}
        self._notes: list[str] = []
        if self._root:
            try:
                self._sources = self._noting(*find_models(self._root))
            except Error as error:
                raise InvalidArgument(f"{error} ({spelled('models')})") from None
        self.models: Mapping[str, Model] = {name: Model(name, self) for name in self._sources}
        """Replaced whole, so any thread may read it."""
        self.started = asyncio.Event()
        """Set once every model that was there at the start has been tried."""
        self._loader = ThreadPoolExecutor(1, "flowlane-loader")
        self._tasks: set[asyncio.Task[Any]] = set()
        self._declare_metrics(metrics)
        if not self.models:
            self.started.set()

    def model(self, name: str) -> Model:
        found = self.models.get(name)
        if found is None:
            listed = f"; there are: {', '.join(sorted(self.models)[:20]) or 'none'}"
            hint = suggestion(name, self.models) or listed
            if self._root is None and not self.models:
                hint = f": the server has no repository ({spelled('models')})"
            raise NotFound(f"there is no model {brief(name)}{hint}")
        return found

    def find(self, name: str, selector: int | str | None = None) -> Version:
        model = self.model(name)
        if not (model.serving or model.failure or self.started.is_set()):
            raise Unavailable(f"model '{name}' is not ready: it is being loaded")
        version = model.find(selector)
        if not self._is_keeper and version.loaded.writes:
            raise Elsewhere
        return version

    @property
    def not_ready_because(self) -> str | None:
        """One broken model must not take the others out of a load balancer."""
        if not self.started.is_set():
            return "the models are being loaded"
        if any(model.serving for model in self.models.values()):
            return None
        broken = any(model.failure and not model.unloaded for model in self.models.values())
        return "no model could be loaded; the log says why" if broken else None

    async def follow(self) -> None:
        """Until it is cancelled."""
        try:
            await self._update(patient=False)
            self.started.set()
            while self._root and self.settings.poll_seconds:
                await asyncio.sleep(self.settings.poll_seconds)
                try:
                    await self._rescan()
                    await self._update(patient=True)
                except Exception:
                    logger.exception("cannot update the models")
            await asyncio.Future()
        finally:
            for task in self._tasks:
                task.cancel()
            self._loader.shutdown(wait=False, cancel_futures=True)
            for model in self.models.values():
                _discard(model.override and model.override[1])

    async def _rescan(self) -> None:
        """A repository that can't be read is taken to be as it was."""
        if self._root is None:
            return
        try:
            found, notes = await self.on_loader(find_models, self._root)
        except Error as error:
            found, notes = self._sources, [f"cannot read the repository: {error}"]
        self._sources = self._noting(found, notes)
        self.models = {name: Model(name, self) for name in found.keys() - self.models.keys()} | {
            **self.models
        }

    def _noting(self, sources: dict[str, Source], notes: list[str]) -> dict[str, Source]:
        for note in notes:
            if note not in self._notes:
                logger.warning(note)
        self._notes = notes
        return sources

    async def _update(self, patient: bool) -> None:
        for name, model in self.models.items():
            async with model.turn:
                source = model.override[0] if model.override else self._sources.get(name)
                if source is not None:
                    await model.update(source, patient)
                else:
                    model.unload()
                    self.models = {key: m for key, m in self.models.items() if key != name}

    async def load(self, name: str, config: Config | None, files: Mapping[str, bytes]) -> None:
        """Bring a model up to date now. `config` and `files` stand in for the repository's."""
        await self._rescan()
        folder = await self.on_loader(_written, files) if files else None
        if folder and name not in self.models:
            self.models = {**self.models, name: Model(name, self)}
        model = self.model(name)
        async with model.turn:
            source = Source(Path(folder.name)) if folder else self._sources.get(name)
            if source is None:
                raise NotFound(f"the repository has no files for model {brief(name)}")
            if config is not None:
                source = Source(source.path, config, reads_config=False)
            self.models = {**self.models, name: model}
            before, was_unloaded, model.unloaded = model.override, model.unloaded, False
            await model.update(source, patient=False)
            failure = model.failure or (None if model.serving else _nothing_to_serve(model))
            if failure is None:
                model.override = None if config is None else (source, folder)
                _discard(before and before[1])
                return
            _discard(folder)
            if config is not None and not model.serving:
                model.unloaded = was_unloaded
            if name not in self._sources and not before:
                model.unload()
                self.models = {key: m for key, m in self.models.items() if key != name}
            raise InvalidArgument(f"cannot load model {brief(name)}: {failure}")

    async def unload(self, name: str) -> None:
        model = self.model(name)
        async with model.turn:
            _discard(model.override and model.override[1])
            model.unload()

    async def on_loader(self, work: Callable[..., T], *arguments: Any) -> T:
        """One thread reads and loads, so that loading never takes more than a core from serving."""
        return await asyncio.wrap_future(self._loader.submit(work, *arguments))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def return_memory(self) -> None:
        # The last replies may still be on their way out.
        await asyncio.sleep(0.1)
        await self.on_loader(_return_memory)

    def _declare_metrics(self, metrics: Metrics) -> None:
        def by_state() -> Mapping[str, float]:
            states = (state for model in self.models.values() for state in model.states().values())
            counts = Counter(state.kind for state in states)
            return {kind: counts[kind] for kind in ("serving", "loading", "draining", "failed")}

        metrics.gauge("model_versions", "Versions of the repository's models.", by_state, "state")
        self.outcomes = metrics.counter("model_requests", "Runs of a model.", "model", "outcome")
        self.batch_sizes = metrics.histogram(
            "batch_size", "Requests in each run.", "model", bounds=[2**n for n in range(9)]
        )


def _nothing_to_serve(model: Model) -> Error:
    return NotFound("; ".join(["it has no version that its policy allows", *model.notes[:3]]))


def _written(files: Mapping[str, bytes]) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="flowlane-")
    try:
        for name, content in files.items():
            with explained(Path(name.replace("\0", ""))):
                path = path_inside(Path(folder.name), name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    except Error:
        folder.cleanup()
        raise
    return folder


def _discard(folder: TemporaryDirectory[str] | None) -> None:
    if folder is not None:
        folder.cleanup()


def _return_memory() -> None:
    """Plans refer to one another, and glibc keeps what is freed until it is asked for it."""
    gc.collect()
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
