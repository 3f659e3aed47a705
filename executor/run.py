"""One run's deadline, cancellation, share of memory and trace."""

import itertools
import math
import weakref
from time import perf_counter
from typing import Any

from ..kernels.context import RunContext
from ..kernels.definition import Array
from ..schemas.errors import DeadlineExceeded, Error
from .memory import Budget

# Smaller amounts aren't worth a lock.
_COUNTED_BYTES = 1 << 18
_claims = itertools.count()


class Run(RunContext):
    def __init__(self, budget: Budget, seconds: float = math.inf) -> None:
        super().__init__()
        self.started = perf_counter()
        self.deadline = self.started + seconds
        """Stopping a run moves this into the past, so that one comparison checks for both."""
        self.trace: list[dict[str, Any]] | None = None
        self._seconds = seconds
        self._reason: BaseException | None = None
        self._budget = budget
        self._held: dict[int, int] = {}

    def stop(self, reason: BaseException) -> None:
        """Have every lane raise `reason` before its next step. The first reason stands."""
        if self._reason is None:
            self._reason = reason
        self.deadline = -math.inf

    def late(self) -> Error:
        return DeadlineExceeded(f"the run did not finish within {self._seconds * 1000:g} ms")

    def checkpoint(self) -> None:
        if perf_counter() > self.deadline:
            raise self._reason or self.late()

    def check_memory(self, nbytes: int) -> None:
        if nbytes >= _COUNTED_BYTES:
            self._budget.check(nbytes, self._holding())

    def claim(self, nbytes: int) -> int | None:
        """Take memory from the budget, until `release` or the run's end."""
        if nbytes < _COUNTED_BYTES:
            return None
        self._budget.take(nbytes, self._holding())
        claim = next(_claims)
        self._held[claim] = nbytes
        return claim

    def claim_while_alive(self, array: Array) -> None:
        claim = self.claim(getattr(array, "nbytes", 0))
        if claim is not None:
            weakref.finalize(array, _release, self._budget, self._held, claim)

    def release(self, claim: int | None) -> None:
        if claim is not None:
            _release(self._budget, self._held, claim)

    def release_all(self) -> None:
        for claim in list(self._held):
            self.release(claim)

    def _holding(self) -> int:
        return sum(self._held.copy().values())


def _release(budget: Budget, held: dict[int, int], claim: int) -> None:
    budget.give(held.pop(claim, 0))
