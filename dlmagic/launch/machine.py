"""What the record says about the machine."""

from __future__ import annotations

import contextlib
import os
import platform
from typing import Any

from dlmagic.probe import system


def describe() -> dict[str, object]:
    from dlmagic import __version__

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    system_name = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"dlmagic": __version__, "python": platform.python_version(), "platform": system_name, "cores": cores}


def unchecked() -> list[str]:
    if system.HAS_PROC:
        return []
    return [
        "descriptors that no Python object owns (no /proc)",
        "copy-on-write, thread contention and native deadlocks (no /proc)",
        "kills by the system for memory (no /proc)",
    ]


def state() -> dict[str, int]:
    """What tells a kill for memory, or a full /dev/shm, from other deaths."""
    found = {}
    for line in system.read("/proc/vmstat").splitlines() if system.HAS_PROC else ():
        if line.startswith("oom_kill "):
            found["oom_kills"] = int(line.split()[1])
    with contextlib.suppress(OSError, AttributeError):
        disk = os.statvfs("/dev/shm")
        found.update(shm_bytes=disk.f_blocks * disk.f_frsize, shm_free=disk.f_bavail * disk.f_frsize)
    return found


def note_shortages(environment: dict[str, Any], at_start: dict[str, int]) -> None:
    now = state()
    if "oom_kills" in now:
        environment["oom_kills"] = now["oom_kills"] - at_start.get("oom_kills", 0)
    if "shm_free" in now:
        least = min(now["shm_free"], environment.get("shm_free", now["shm_free"]))
        environment.update(shm_bytes=now["shm_bytes"], shm_free=least)
