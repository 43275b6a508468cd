"""What this process may use, which in a container is less than the machine has."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from dlmagic.launch import machine
from dlmagic.probe import system

_CGROUPS = Path("/sys/fs/cgroup")


def _groups(root: Path, membership: str | None, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and its parents, in both versions of the layout."""
    for line in (system.read("/proc/self/cgroup") if membership is None else membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / (controller if controllers else "") / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty where a file is absent or says "max"."""
    with contextlib.suppress(ValueError):
        return [int(word) for file in files for word in system.read(str(file)).split()]
    return []


def cores(root: Path = _CGROUPS, membership: str | None = None) -> int:
    allowed = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups(root, membership, "cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2 and min(quota) > 0:
            allowed.append(math.ceil(quota[0] / quota[1]))
    return min(allowed)


def free_memory(root: Path = _CGROUPS, membership: str | None = None) -> int:
    free = [int(psutil.virtual_memory().available)]
    for group in _groups(root, membership, "memory"):
        for limit, usage in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
            if len(found := _numbers(group / limit, group / usage)) == 2:
                facts = dict(line.split() for line in system.read(str(group / "memory.stat")).splitlines())
                # Cached files count as used, and are given up on demand.
                cached = (facts.get(f"total_{name}", facts.get(name, 0)) for name in ("inactive_file", "active_file"))
                free.append(max(0, found[0] - found[1] + sum(map(int, cached))))
    return min(free)


def free_shared_memory() -> int | None:
    return machine.state().get("shm_free")
