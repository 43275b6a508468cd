"""Measures watched processes from outside, within a small share of the supervisor's time."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from dlmagic.record.state import Holding
from dlmagic.supervisor.processes import WatchedProcess
from dlmagic.system import proc

_MEMORY_SHARE = 0.003  # of the supervisor's time


class Meter:
    def __init__(self) -> None:
        self._cpu: dict[int, tuple[float, float]] = {}
        self._turn = 0
        self._next_memory = 0.0

    def measure(self, processes: list[WatchedProcess]) -> None:
        now, previous, self._cpu = time.monotonic(), self._cpu, {}
        for each in processes:
            pid = each.process.pid or 0
            if (seconds := _cpu_seconds(pid)) is not None:
                self._cpu[pid] = now, seconds
                if pid in previous:
                    each.process.cpu_percent = round(100 * (seconds - previous[pid][1]) / (now - previous[pid][0]), 1)
        while processes and time.monotonic() >= self._next_memory:  # one reading can take 20 ms, so they take turns
            self._turn += 1
            process, start = processes[self._turn % len(processes)].process, time.thread_time()
            process.private_memory = _private_memory(process.pid or 0) or process.private_memory
            self._next_memory = max(self._next_memory, now - 2) + max(time.thread_time() - start, 2e-4) / _MEMORY_SHARE


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on."""
    return proc.read(f"/proc/{pid}/stat").rpartition(")")[2].split() if proc.HAS_PROC else []


def _cpu_seconds(pid: int) -> float | None:
    if fields := _stat(pid):
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(psutil.Error, OSError):
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    return None


def _private_memory(pid: int) -> int | None:
    if proc.HAS_PROC:
        return proc.rollup("Pss_Anon", pid)
    with contextlib.suppress(psutil.Error, OSError):
        return int(psutil.Process(pid).memory_info().rss)
    return None


def zombie_exit_code(pid: int) -> int | None:
    """The exit code of a dead process that its parent, being stuck, has not yet waited for."""
    fields = _stat(pid)
    return os.waitstatus_to_exitcode(int(fields[49])) if len(fields) > 49 and fields[0] == "Z" else None


def is_suspended(pid: int) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


def shrunk_maps(pid: int) -> list[Holding]:
    """Mapped files that are now shorter than their mapping: reading past their end is a bus error."""
    found = []
    for file, end in proc.mapped_files(pid).items():
        with contextlib.suppress(OSError):
            if os.path.isfile(file) and (size := os.path.getsize(file)) + 2 * os.sysconf("SC_PAGESIZE") <= end:
                found.append(Holding("mapping", target=file, bytes=end, count=size))
    return found[:4]
