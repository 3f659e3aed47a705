"""What a kernel may ask of the run that it is part of."""

import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..schemas.dtypes import DType
from ..schemas.errors import InvalidArgument
from .definition import Array

KEPT_BYTES = 1 << 12
"""The least that `keep` counts."""


class RunContext:
    """A run with no limits. The executor's has a deadline and a memory budget."""

    resources: dict[str, Any]
    """The variables and tables of the instance that is running."""

    def __init__(self) -> None:
        self.deferred: dict[Callable[[], None], None] = {}
        """In order, checks that wait for a device and raise if a kernel there met bad input."""

    def checkpoint(self) -> None:
        """Raise if the run was cancelled or is out of time."""

    def check_memory(self, nbytes: int) -> None:
        """Raise unless the budget has room for this much more."""

    def own_text_bytes(self, array: Array) -> int:
        """At most how much of the array's strings this run made, if that is worth counting."""
        return 0

    def hold(self, nbytes: int) -> None:
        """Count memory that no plan knows of against this run. A negative amount gives it back."""

    def keep(self, holder: object, nbytes: int) -> None:
        """Count memory that outlasts the run against the budget, for as long as `holder` lives."""


class _Current(threading.local):
    run = RunContext()
    defer: Callable[[Array, Callable[[], str]], None]
    """Set by an accelerator's handler for each step."""


current = _Current()


def checkpoint() -> None:
    """For a kernel to call in each turn of a loop that may be long."""
    current.run.checkpoint()


def check_memory(shape: Iterable[int], dtype: DType) -> None:
    """For a kernel to call before it allocates what its shape rule could not foresee."""
    current.run.check_memory(math.prod(map(int, shape)) * dtype.itemsize)


def fail_if(bad: Array, message: Callable[[], str]) -> None:
    """Fail the run if any of `bad` is true.

    A device is not waited for: the kernel goes on, so it must be harmless with the bad values, and
    the run fails before it writes a variable or ends. `message` is called only on failure, and may
    read device arrays.
    """
    if not isinstance(bad, np.ndarray | np.generic):
        current.defer(bad.any(), message)
    elif np.count_nonzero(bad):
        raise InvalidArgument(message())
