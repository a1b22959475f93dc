"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sorus.mpi import launcher

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def available_cpus() -> int:
    """The CPUs that affinity and every enclosing cgroup's quota allow. The ranks of a job that
    are on one host share what it has, unless the launcher has bound them to less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sharers = launcher.ranks_on_host()
    if sharers > 1:
        cpus = min(cpus, max(launcher.host_cpus() // sharers, 1))
    for folder in _cgroup_folders("cpu"):
        limit = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and min(limit) > 0:
            # Rounding up would have threads spin through the quota and then be throttled.
            cpus = min(cpus, max(math.floor(limit[0] / limit[1] / sharers), 1))
    return cpus


def available_memory() -> int:
    """Bytes beyond which an allocation is refused. Linux might grant more, and kill us later."""
    return min(memory_limits().values())


def memory_limits() -> dict[str, int]:
    """The host's bytes, and the limit of each enclosing cgroup that has one, by its folder."""
    limits = {"": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")}
    for folder in _cgroup_folders("memory"):
        for limit in _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes"):
            limits[str(folder)] = limit
    return limits


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):  # No such controller, or "max".
        return []


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in both versions of the hierarchy."""
    try:
        lines = os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            for part in (own, *own.parents):
                yield _CGROUP_ROOT / controllers / part
