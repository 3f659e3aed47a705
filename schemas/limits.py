"""Limits on what one caller can ask for. Each is a `serve` flag and a FLOWLANE_* variable."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .errors import TooLarge
from .shapes import MAX_RANK

MIB = 1 << 20
_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*files: str) -> list[int]:
    """The numbers in the given cgroup files; none if one is missing or says there is no limit."""
    try:
        numbers = [int(word) for file in files for word in (_CGROUP / file).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def machine_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    capped = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([physical, *capped])


def machine_cores() -> int:
    """The cores that this process may use, by its affinity and its cgroup's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers(
        "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    )
    return max(1, min(cores, round(quota[0] / quota[1]))) if len(quota) == 2 else cores


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 256 * MIB
    max_upload_bytes: int = 2048 * MIB
    max_json_depth: int = 100
    max_nodes: int = 200_000
    max_rank: int = MAX_RANK
    max_memory_bytes: int = field(default_factory=lambda: machine_memory() // 2)
    max_waiting: int = 1024
    max_run_seconds: float = 60.0
    max_idle_seconds: float = 600.0

    def check(self, setting: str, amount: float, what: str, node: str | None = None) -> None:
        """Refuse `amount` if it passes `setting`. `what` has `{}` where the amount belongs."""
        if amount > getattr(self, setting):
            raise self.refusal(setting, what.replace("{}", f"{amount:,}"), node)

    def refusal(self, setting: str, what: str, node: str | None = None) -> TooLarge:
        flag = setting.replace("_", "-")
        limit = f"{getattr(self, setting):,} (--{flag}, FLOWLANE_{setting.upper()})"
        return TooLarge(f"{what}; the limit is {limit}", node)
