"""How much load to offer, and when each request is due."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

MOST_RATE = 1e6


class Arrival(StrEnum):
    POISSON = "poisson"
    CONSTANT = "constant"


@dataclass(frozen=True)
class Load:
    """Open loop if it has a rate. It ends at `duration` or `requests`, whichever comes first."""

    rate: float | None = None
    concurrency: int = 1024
    """The requests in flight: exactly so many in closed loop, and at most so many in open loop."""
    duration: float | None = None
    requests: int | None = None
    arrival: Arrival = Arrival.POISSON
    timeout: float = 30.0
    seed: int = 0
    offset: float = 0.0
    """Seconds by which a process's constant schedule follows the first process's."""

    def split(self, processes: int) -> list["Load"]:
        """Shares that add up to this load. There are fewer if some would be empty."""
        count = min(processes, self.concurrency, self.requests or processes)
        return [
            replace(
                self,
                rate=self.rate and self.rate / count,
                concurrency=_share(self.concurrency, number, count),
                requests=self.requests and _share(self.requests, number, count),
                seed=self.seed * count + number,
                offset=number / self.rate if self.rate else 0.0,
            )
            for number in range(count)
        ]

    def schedule(self) -> Iterator[float]:
        """Seconds from the start, without end. They never depend on how the server answers."""
        rate = self.rate
        assert rate is not None
        if self.arrival is Arrival.CONSTANT:
            return (self.offset + number / rate for number in itertools.count())
        gaps = map(random.Random(self.seed).expovariate, itertools.repeat(rate))
        return itertools.accumulate(gaps)


def _share(total: int, number: int, count: int) -> int:
    return total // count + (number < total % count)
