"""One model of the repository: bringing the versions that are served into line with the disk.

It is changed only on the event loop. `serving` is replaced whole, so any thread may read it.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, NamedTuple

from ...schemas.errors import Error, NotFound, Unavailable, brief, suggestion
from ..failures import as_error
from .config import Config
from .layout import Files, Source, fingerprint, read_contents
from .loading import load
from .version import Version

if TYPE_CHECKING:
    from .models import Repository

logger = logging.getLogger("flowlane")

# A failure may have had a passing cause, such as a lack of memory.
_RETRY_SECONDS = 60


class State(NamedTuple):
    kind: Literal["serving", "loading", "draining", "failed", "unloaded", "passed over"]
    reason: str = ""


class _Failure(NamedTuple):
    made_of: tuple[Files, Config]
    error: Error
    when: float


class Model:
    def __init__(self, name: str, repository: "Repository") -> None:
        self.name, self._repository = name, repository
        self.serving: Mapping[int, Version] = {}
        self.config = Config()
        self.unloaded = False
        """By a caller, and until one loads it again."""
        self.override: tuple[Source, TemporaryDirectory[str] | None] | None = None
        """What a caller loaded it with, in place of what the repository has."""
        self.problem: Error | None = None
        """With its folder or its configuration."""
        self.notes: list[str] = []
        self.turn = asyncio.Lock()
        self._on_disk: Mapping[int, Files] = {}
        self._failures: dict[int, _Failure] = {}
        self._draining: list[Version] = []

    def find(self, selector: int | str | None) -> Version:
        """By number or label; by default the highest."""
        serving = self.serving
        if selector is None and serving:
            return serving[max(serving)]
        number = self.number(selector)
        if number is not None and number in serving:
            return serving[number]
        states = self.states()
        state = states.get(max(states, default=-1) if number is None else number)
        which = f"model '{self.name}'" if number is None else f"version {number} of '{self.name}'"
        if self.unloaded:
            raise NotFound(f"{which} has been unloaded")
        if state and state.kind in ("loading", "failed"):
            raise Unavailable(f"{which} is not ready: {state.reason}")
        if self.problem and not serving:
            raise Unavailable(f"{which} is not ready: {self.problem}")
        why = state.reason if state else "; ".join(self.notes[:3])
        served = ", ".join(map(str, sorted(serving))) or "none"
        raise NotFound(f"{which} is not served (versions served: {served}){why and ': '}{why}")

    def number(self, selector: int | str | None) -> int | None:
        labels = self.config.labels
        if isinstance(selector, str) and selector not in labels:
            hint = suggestion(selector, labels) or f"; it has: {', '.join(labels) or 'none'}"
            raise NotFound(f"model '{self.name}' has no label {brief(selector)}{hint}")
        return labels[selector] if isinstance(selector, str) else selector

    def states(self) -> dict[int, State]:
        """Of every version that is on the disk or in memory."""
        idle = State("passed over", "the version policy leaves it out")
        states = dict.fromkeys(
            self._on_disk, State("unloaded", "unloaded") if self.unloaded else idle
        )
        for number in self._wanted(self.config, self._on_disk) if not self.unloaded else ():
            states[number] = State("loading", "it is being loaded")
        for version in self._draining:
            states[version.number] = State("draining", "its last requests are finishing")
        failures = {n: f"it failed to load: {f.error}" for n, f in self._failures.copy().items()}
        states |= {number: State("failed", reason) for number, reason in failures.items()}
        for number in self.serving:
            stale = number in failures and f"its new files are not in use, as {failures[number]}"
            states[number] = State("serving", stale or "")
        return dict(sorted(states.items(), reverse=True))

    @property
    def failure(self) -> Error | None:
        """The first thing that keeps it from being as the disk says."""
        return self.problem or next((f.error for f in self._failures.copy().values()), None)

    def _wanted(self, config: Config, on_disk: Mapping[int, Files]) -> list[int]:
        """A version that failed takes no place among the latest."""
        latest, only = config.policy
        numbers = sorted((n for n in on_disk if only is None or n in only), reverse=True)
        usable = [n for n in numbers if n in self.serving or n not in self._failures][:latest]
        chosen = [n for n in numbers if latest is None or len(usable) < latest or n >= usable[-1]]
        return list(dict.fromkeys([*chosen, *(n for n in config.labels.values() if n in on_disk)]))

    async def update(self, source: Source, patient: bool) -> None:
        """`patient` leaves alone the files that have changed since the last look."""
        try:
            contents = await self._repository.on_loader(read_contents, source)
        except Exception as exception:
            problem = as_error(exception, self.name)
            if str(problem) != str(self.problem):
                self._log(logging.WARNING, "cannot read a model", error=problem.message)
            self.problem = problem
            return
        for note in contents.notes:
            if note not in self.notes:
                self._log(logging.WARNING, note)
        earlier, self._on_disk = self._on_disk, contents.versions
        self.problem, self.notes, config = None, contents.notes, contents.config
        if self.unloaded:
            return
        if not self.serving:
            self.config = config
        tried: set[int] = set()
        while untried := [n for n in self._wanted(config, self._on_disk) if n not in tried]:
            tried.add(number := untried[0])
            files = self._on_disk[number]
            if not patient or earlier.get(number) == files:
                await self._load(number, (files, config), source, patient)
        wanted = self._wanted(config, self._on_disk)
        self._failures = {n: failure for n, failure in self._failures.items() if n in wanted}
        pending = [n for n in wanted if n not in self.serving]
        # What is served stays until its replacement is.
        if not any(n not in self._failures for n in pending):
            self.config = replace(config, labels=self._moved(config.labels))
            kept = {*wanted, *self.config.labels.values()} if wanted else set()
            if len(pending) < len(wanted) or not wanted:
                self.retire([number for number in self.serving if number not in kept])

    def _moved(self, labels: Mapping[str, int]) -> dict[str, int]:
        """A label leaves a version that is served only for another that is."""
        staying = {label: n for label, n in self.config.labels.items() if n in self.serving}
        return {k: n if n in self.serving else staying.get(k, n) for k, n in labels.items()}

    async def _load(
        self, number: int, made_of: tuple[Files, Config], source: Source, patient: bool
    ) -> None:
        (files, config), repository, started = made_of, self._repository, time.monotonic()
        if number in self.serving and self.serving[number].made_of == made_of:
            self._failures.pop(number, None)
            return
        failed = self._failures.get(number)
        repeated = failed is not None and failed.made_of == made_of
        if failed and repeated and patient and started - failed.when < _RETRY_SECONDS:
            return
        try:
            engine = repository.engine
            loaded = await repository.on_loader(load, files.path, source.path, config, engine)
            if await repository.on_loader(fingerprint, files.path) != files.fingerprint:
                raise Unavailable("its files changed while they were read")
        except Exception as exception:
            error = as_error(exception, f"{self.name}/{number}")
            # A new error, since the traceback of that one holds what was read of the model.
            self._failures[number] = _Failure(made_of, type(error)(error.message), started)
            if not repeated:
                self._log(logging.ERROR, "cannot load a model", version=number, error=str(error))
            return
        self._failures.pop(number, None)
        version = Version(self.name, number, made_of, loaded, repository)
        self._drain(self.serving.get(number))
        self.serving = {**self.serving, number: version}
        seconds = round(time.monotonic() - started, 3)
        self._log(logging.INFO, "loaded", version=number, seconds=seconds, **version.batching())

    def retire(self, numbers: list[int]) -> None:
        for number in numbers:
            self._drain(self.serving[number])
            self._log(logging.INFO, "unloaded", version=number)
        self.serving = {n: version for n, version in self.serving.items() if n not in numbers}

    def unload(self) -> None:
        self.unloaded, self.override, self._failures = True, None, {}
        self.retire(list(self.serving))

    def _drain(self, version: Version | None) -> None:
        if version is not None:
            self._draining.append(version)
            self._repository.start(self._forget_when_idle())

    async def _forget_when_idle(self) -> None:
        while all(version.in_progress for version in self._draining) and self._draining:
            await asyncio.sleep(0.02)
        self._draining = [version for version in self._draining if version.in_progress]
        await self._repository.return_memory()

    def _log(self, level: int, message: str, **fields: object) -> None:
        logger.log(level, message, extra={"fields": {"model": self.name, **fields}})
