"""How long the kernel waits for what a cell has left running: for as long as that gets on."""

from __future__ import annotations

import contextlib
import math
import time
from typing import Protocol

import psutil

from dlmagic.record.model import Finding
from dlmagic.supervisor.supervisor import TICK, Supervisor
from dlmagic.transport.events import ShutdownStep

GRACE_SECONDS = 1.0  # after an interrupt: for `finally` blocks, or for a step to give up
IDLE_SECONDS = 30.0  # for what an interpreter would wait for
BRIEF_SECONDS = 2.0  # for what it would not, and after an interrupt or a timeout
LONGEST_BRIEF_SECONDS = 10.0
_BUSY_SHARE = 0.05
_BUSY_BYTES = 64 << 10  # a monitor that adds a line to its log now and then is not getting on
_LOOK_EVERY = 0.25


class Child(Protocol):
    """A subprocess and all that it starts."""

    pid: int
    exit_codes: dict[int, int]  # by PID, filled in by `end`

    def exit_code(self) -> int | None: ...
    def contains(self, pid: int) -> bool: ...
    def interrupt(self) -> None: ...
    def terminate(self, pids: list[int]) -> None: ...
    def end(self) -> None: ...


def see_out(supervisor: Supervisor, child: Child, interrupts: list[int], limit: float | None) -> bool:
    """Wait while the subprocess finishes its threads, --keep and its files. Returns whether the user cut that short."""
    from_cell, before = supervisor.from_cell, len(interrupts)
    heard, patience = before, None
    while not from_cell.done and child.exit_code() is None:
        step, asked, heard = from_cell.step, len(interrupts) > heard, len(interrupts)
        if not step or (from_cell.keeping and not from_cell.kept):
            if asked:
                break
        else:
            if not patience or patience.step is not step:
                patience = _Patience(step, child, supervisor, BRIEF_SECONDS if heard else limit)
            if not patience.goes_on(asked):
                break
        supervisor.step(0.005 if supervisor.recorder.cell.left else TICK)
    supervisor.drain()
    if not from_cell.done and (code := child.exit_code()) is not None:
        supervisor.recorder.note(_cut_off(f"it died with code {code} after the cell's last line"))
    return len(interrupts) > before


def _cut_off(what: str) -> Finding:
    title = f"The cell's subprocess ended early: {what}."
    return Finding("cut-off", "info", title, fix="With --launch kernel, what the cell starts goes on after it.")


class _Patience:
    """For one step of the subprocess's ending. With a limit of the user's, only writing counts as getting on."""

    def __init__(self, step: ShutdownStep, child: Child, supervisor: Supervisor, limit: float | None) -> None:
        self.step, self._child, self._supervisor = step, child, supervisor
        self._announced, self._deadline = step.patience != "long", math.inf
        self._began = self._active_at = self._looked_at = time.monotonic()
        self._idle_limit = (limit or IDLE_SECONDS) if step.patience != "brief" else BRIEF_SECONDS
        self._counts_cpu = limit is None or step.patience == "own"
        self._written = 0.0
        self._used: tuple[float, int] | None = None

    def goes_on(self, interrupted: bool) -> bool:
        """A step that gets nowhere is interrupted, so that the next can run. False if that does not end it."""
        now, what = time.monotonic(), self.step.what
        if not self._announced and now - self._began > BRIEF_SECONDS:
            self._announced = True
            self._supervisor.frontend.write(
                2, f"[dlmagic] The cell has ended. Waiting for {what}; interrupt to stop.\n"
            )
        if self._deadline == math.inf and (interrupted or self._has_run_out(now)):
            self._supervisor.recorder.note(_cut_off(f"{what} had not finished"))
            self._supervisor.freeze()
            self._child.interrupt()
            self._deadline = now + GRACE_SECONDS
        return now < self._deadline

    def _has_run_out(self, now: float) -> bool:
        if now - self._looked_at >= _LOOK_EVERY:
            used = _used(self._child.pid, {member.process.pid for member in self._supervisor.workers()})
            cpu, written = (new - old for new, old in zip(used, self._used or used, strict=True))
            self._written += max(written, 0)
            if self._written > _BUSY_BYTES or (self._counts_cpu and cpu > _BUSY_SHARE * (now - self._looked_at)):
                self._active_at, self._written = now, 0
            self._looked_at, self._used = now, used
        too_long = self.step.patience == "brief" and now - self._began > LONGEST_BRIEF_SECONDS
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
