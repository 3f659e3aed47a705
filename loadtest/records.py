"""What a sending process tells the first one. Times are seconds from the start of the load."""

from array import array
from enum import IntEnum
from typing import NamedTuple


class Outcome(IntEnum):
    """In lower case, the names are the report's fields."""

    OK = 0
    WRONG = 1
    REFUSED = 2
    TIMEOUTS = 3
    ERRORS = 4


class Batch:
    """What happened since the last one."""

    def __init__(self) -> None:
        self.starts = array("d")
        self.lags = array("d")
        self.ends = array("d")
        self.latencies = array("d")
        self.outcomes = array("B")
        self.examples: dict[tuple[Outcome, int], tuple[str, int]] = {}
        """For each kind of failure and its status: one message, and how many there were."""


class Ending(NamedTuple):
    sending_seconds: float
    busy: float
    """The share of one core that the process used."""
    unfinished: int
    """Requests that were in flight when the test was interrupted."""
    out_of_connections: bool
    gave_up: bool
    """Whether it fell so far behind its schedule that it stopped."""
