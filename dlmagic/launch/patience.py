"""How long the kernel waits for what a cell has left running: for as long as that gets on."""

from __future__ import annotations

import contextlib
import time

import psutil

from dlmagic.record.events import Event

IDLE_SECONDS = 30.0  # for what an interpreter would wait for
BRIEF_SECONDS = 2.0  # for what it would not, and after an interrupt or a timeout
LONGEST_BRIEF_SECONDS = 10.0
_BUSY_SHARE = 0.05
_BUSY_BYTES = 64 << 10  # a monitor that adds a line to its log now and then is not getting on
_LOOK_EVERY = 0.25


class Patience:
    """For one step of the subprocess's ending. With a limit of the user's, only writing counts as getting on."""

    def __init__(self, step: Event, pid: int, limit: float | None) -> None:
        self.step, self._pid = step, pid
        self._began = self._active_at = self._looked_at = time.monotonic()
        self._idle_limit = (limit or IDLE_SECONDS) if step["patience"] != "brief" else BRIEF_SECONDS
        self._counts_cpu = limit is None or step["patience"] == "own"
        self._written = 0.0
        self._used: tuple[float, int] | None = None

    @property
    def waited(self) -> float:
        return time.monotonic() - self._began

    def has_run_out(self, workers: set[int | None]) -> bool:
        now = time.monotonic()
        if now - self._looked_at >= _LOOK_EVERY:
            used = _used(self._pid, workers)
            cpu, written = (new - old for new, old in zip(used, self._used or used, strict=True))
            self._written += max(written, 0)
            if self._written > _BUSY_BYTES or (self._counts_cpu and cpu > _BUSY_SHARE * (now - self._looked_at)):
                self._active_at, self._written = now, 0
            self._looked_at, self._used = now, used
        too_long = self.step["patience"] == "brief" and self.waited > LONGEST_BRIEF_SECONDS
        return too_long or now - self._active_at > self._idle_limit


def _used(pid: int, workers: set[int | None]) -> tuple[float, int]:
    """Processor seconds and bytes written, by the process and all but the loaders' workers below it."""
    cpu, written = 0.0, 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (each for each in (root, *root.children(recursive=True)) if each.pid not in workers):
            with contextlib.suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:2])
                counters = process.io_counters() if hasattr(process, "io_counters") else None  # macOS has none
                written += getattr(counters, "write_chars", getattr(counters, "write_bytes", 0))
    return cpu, written
