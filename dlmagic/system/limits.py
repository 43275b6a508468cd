"""The machine as this process may use it. In a container that is less than the machine has."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

from dlmagic.errors import LaunchError
from dlmagic.record.model import Environment
from dlmagic.system import proc

_CGROUPS = Path("/sys/fs/cgroup")


def _groups(root: Path, membership: str | None, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and its parents, in both versions of the layout."""
    for line in (proc.read("/proc/self/cgroup") if membership is None else membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / (controller if controllers else "") / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files; none if one is absent or says "max"."""
    with contextlib.suppress(ValueError):
        return [int(word) for file in files for word in proc.read(str(file)).split()]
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
                facts = dict(line.split() for line in proc.read(str(group / "memory.stat")).splitlines())
                # Cached files count as used, and are given up on demand.
                cached = (facts.get(f"total_{name}", facts.get(name, 0)) for name in ("inactive_file", "active_file"))
                free.append(max(0, found[0] - found[1] + sum(map(int, cached))))
    return min(free)


def free_shared_memory() -> int | None:
    return memory_pressure().get("shm_free")


def environment() -> Environment:
    from dlmagic import __version__

    system_name = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"dlmagic": __version__, "python": platform.python_version(), "platform": system_name, "cores": cores()}


def unavailable_checks() -> list[str]:
    if proc.HAS_PROC:
        return []
    return [
        "descriptors that no Python object owns (no /proc)",
        "copy-on-write, thread contention and native deadlocks (no /proc)",
        "kills by the system for memory (no /proc)",
    ]


def memory_pressure() -> dict[str, int]:
    """The count of kills for memory and the room in /dev/shm, which tell those deaths from others."""
    found = {}
    for line in proc.read("/proc/vmstat").splitlines() if proc.HAS_PROC else ():
        if line.startswith("oom_kill "):
            found["oom_kills"] = int(line.split()[1])
    with contextlib.suppress(OSError, AttributeError):
        disk = os.statvfs("/dev/shm")
        found.update(shm_bytes=disk.f_blocks * disk.f_frsize, shm_free=disk.f_bavail * disk.f_frsize)
    return found


def note_shortages(facts: Environment, at_start: dict[str, int]) -> None:
    """Record the kills for memory since the run's start, and the least room seen in /dev/shm."""
    now = memory_pressure()
    if "oom_kills" in now:
        facts["oom_kills"] = now["oom_kills"] - at_start.get("oom_kills", 0)
    if "shm_free" in now:
        least = min(now["shm_free"], facts.get("shm_free", now["shm_free"]))
        facts.update({"shm_bytes": now["shm_bytes"], "shm_free": least})


DESCRIPTORS_NEEDED = 16  # for the supervisor's sockets and pipes, and for a module being imported


def require_free_descriptors() -> None:
    """Raises LaunchError if too few descriptors are free for a run. Call it first: even an import may fail then."""
    with contextlib.ExitStack() as opened:
        try:
            for _ in range(DESCRIPTORS_NEEDED):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            limit = f"its limit of {os.sysconf('SC_OPEN_MAX'):,}" if hasattr(os, "sysconf") else "its limit"
            raise LaunchError(
                f"dlmagic needs {DESCRIPTORS_NEEDED} free file descriptors, and this process is at "
                f"{limit if error.errno == errno.EMFILE else 'the limit of the system'}. Open files hold them, and so "
                "does every batch that was kept from a loader with workers. Close or delete those, raise the limit "
                "with resource.setrlimit(resource.RLIMIT_NOFILE, ...), or restart the kernel."
            ) from None
