"""A bounded cache that threads share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """Keeps the entries used most recently, up to a count and a total weight."""

    def __init__(self, most_entries: int, most_weight: float = float("inf")) -> None:
        self._entries: OrderedDict[Hashable, tuple[V, float]] = OrderedDict()
        self._most_entries, self._room = most_entries, most_weight
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def obtain(self, key: Hashable, make: Callable[[], V], weight: float = 0) -> V:
        """Threads that miss together may each call `make`; all get the first result."""
        found = self.get(key)
        if found is not None:
            return found
        made = make()
        with self._lock:
            if key not in self._entries:
                self._entries[key] = made, weight
                self._room -= weight
            kept = self._entries[key][0]
            self._trim()
            return kept

    def reweigh(self, weight: Callable[[V], float]) -> None:
        """For values that grow while they are kept."""
        with self._lock:
            for key, (value, old) in list(self._entries.items()):
                new = weight(value)
                self._entries[key] = value, new
                self._room += old - new
            self._trim()

    def _trim(self) -> None:
        while len(self._entries) > self._most_entries or (self._room < 0 and len(self) > 1):
            self._room += self._entries.popitem(last=False)[1][1]

    def discard(self, matches: Callable[[Hashable], bool]) -> None:
        with self._lock:
            for key in list(filter(matches, self._entries)):
                self._room += self._entries.pop(key)[1]
