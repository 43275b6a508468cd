"""The kernel's side of a cell's subprocess, forked or fresh: following it to its end."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import psutil

from dlmagic.launch.keep import receiving
from dlmagic.launch.keep.kinds import Table
from dlmagic.launch.keep.receiving import Handover
from dlmagic.record.model import Finding, RunStatus
from dlmagic.supervisor.ending import RunEnding, StopReason, counting_interrupts
from dlmagic.supervisor.supervisor import TICK, Supervisor
from dlmagic.transport.events import CodeEnded, Done, Keeping, Kept, ShutdownStep

_GRACE_SECONDS = 1.0  # after an interrupt: for `finally` blocks, or for a step to give up
_IDLE_SECONDS = 30.0  # for what an interpreter would wait for
_BRIEF_SECONDS = 2.0  # for what it would not, and after an interrupt or a timeout
_LONGEST_BRIEF_SECONDS = 10.0
_BUSY_SHARE = 0.05
_BUSY_BYTES = 64 << 10  # a monitor that adds a line to its log now and then is not making progress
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


def supervise(
    supervisor: Supervisor,
    start: Callable[[Handover | None], Child],
    table: Callable[[], Table],
    namespace: dict[str, Any],
) -> None:
    """Start the subprocess and follow it. `table` gives the notebook's objects as it will know them, for --keep."""
    names = supervisor.options.keep
    with counting_interrupts(supervisor.hub.wake) as interrupts, contextlib.ExitStack() as cleanup:
        try:
            handover = cleanup.enter_context(receiving.open_handover(table())) if names else None
            child = start(handover)
        except BaseException:
            supervisor.finish("crashed")
            raise
        _SubprocessRun(supervisor, child, interrupts).follow()
        if handover:
            receiving.update_notebook(handover, supervisor.recorder.main.latest(Kept), names, namespace, supervisor.run)


class _SubprocessRun(RunEnding):
    spares_late_batch = False

    def __init__(self, supervisor: Supervisor, child: Child, interrupts: list[int]) -> None:
        super().__init__(supervisor)
        self._child, self._interrupts = child, interrupts
        supervisor.may_signal, supervisor.run.process.pid = child.contains, child.pid

    def step(self) -> None:
        self.supervisor.step(0.005 if self.main.left else TICK)  # once it has left, its exit is near

    def reason_to_stop(self) -> StopReason | None:
        return "interrupted" if self._interrupts else super().reason_to_stop()

    def code_ended(self) -> bool:
        return bool(self.main.latest(CodeEnded)) or self._child.exit_code() is not None

    def code_failed(self) -> bool:
        if not self.main.latest(CodeEnded):  # it has exited, and may have said more first
            self.drain()
        ended = self.main.latest(CodeEnded)
        return not ended or ended.failed

    def interrupt(self) -> None:
        self._child.interrupt()
        if self.supervisor.step_until(self.code_ended, _GRACE_SECONDS):
            self._wait_for_shutdown(_BRIEF_SECONDS)

    def wait_for_status(self) -> RunStatus:
        if not (ended := self.main.latest(CodeEnded)):
            self.main.set_exit_code(self._child.exit_code() or 0)
            return "crashed"
        before = len(self._interrupts)
        self._wait_for_shutdown(self.supervisor.options.timeout)
        return "interrupted" if len(self._interrupts) > before else "failed" if ended.failed else "ok"

    def _wait_for_shutdown(self, limit: float | None) -> None:
        """Wait while the subprocess finishes its threads, --keep and its files, unless the user cuts that short."""
        main, heard, wait = self.main, len(self._interrupts), None
        while not main.latest(Done) and self._child.exit_code() is None:
            interrupted, heard = len(self._interrupts) > heard, len(self._interrupts)
            step, keeping = main.latest(ShutdownStep), main.latest(Keeping) and not main.latest(Kept)
            if step and not keeping:  # --keep has no time limit
                if not wait or wait.step is not step:
                    wait = _StepWait(step, self._child, self.supervisor, _BRIEF_SECONDS if heard else limit)
                if not wait.goes_on(interrupted):
                    break
            elif interrupted:
                break
            self.step()
        self.drain()
        if not main.latest(Done) and (code := self._child.exit_code()) is not None:
            self.supervisor.recorder.note(_cut_off(f"it died with code {code} after the cell's last line"))

    def release_workers(self) -> None:
        supervisor = self.supervisor

        def may_still_report() -> bool:
            return any(each.page.phase == "idle" and each.silence < 1 for each in supervisor.workers())

        self.quit_workers()
        supervisor.muted = True
        supervisor.step_until(lambda: not may_still_report(), 0.4)
        if self.main.latest(Done):
            supervisor.step_until(lambda: not self.main.connected, 0.3)
        if supervisor.hub.peers:
            self._child.terminate([self._child.pid, *filter(None, (each.worker.pid for each in supervisor.workers()))])
            supervisor.step_until(lambda: not supervisor.hub.peers, 0.3)

    def kill(self) -> None:
        self._child.end()
        for each in self.supervisor.recorder.workers():
            exit_code = self._child.exit_codes.get(each.worker.pid or 0)
            ended_by_us = each.frozen and (exit_code or each.worker.phase != "idle")
            if each.worker.exit_code is None and not ended_by_us:
                each.set_exit_code(exit_code)


def _cut_off(what: str) -> Finding:
    title = f"The cell's subprocess ended early: {what}."
    return Finding("cut-off", "info", title, fix="With --launch kernel, what the cell starts goes on after it.")


class _StepWait:
    """The wait for one step of the subprocess's shutdown. With a `limit`, only writing counts as progress."""

    def __init__(self, step: ShutdownStep, child: Child, supervisor: Supervisor, limit: float | None) -> None:
        self.step, self._child, self._supervisor = step, child, supervisor
        self._announced, self._deadline = step.wait != "long", math.inf
        self._began = self._active_at = self._looked_at = time.monotonic()
        self._idle_limit = (limit or _IDLE_SECONDS) if step.wait != "brief" else _BRIEF_SECONDS
        self._counts_cpu = limit is None or step.wait == "own"
        self._written = 0.0
        self._used: tuple[float, int] | None = None

    def goes_on(self, interrupted: bool) -> bool:
        """Whether to keep waiting. A stuck step is first interrupted, so that the next one can run."""
        now, what = time.monotonic(), self.step.what
        if not self._announced and now - self._began > _BRIEF_SECONDS:
            self._announced = True
            notice = f"[dlmagic] The cell has ended. Waiting for {what}; interrupt to stop.\n"
            self._supervisor.frontend.write(2, notice)
        if self._deadline == math.inf and (interrupted or self._has_run_out(now)):
            self._supervisor.recorder.note(_cut_off(f"{what} had not finished"))
            self._supervisor.freeze()
            self._child.interrupt()
            self._deadline = now + _GRACE_SECONDS
        return now < self._deadline

    def _has_run_out(self, now: float) -> bool:
        if now - self._looked_at >= _LOOK_EVERY:
            used = _used(self._child.pid, {each.process.pid for each in self._supervisor.workers()})
            cpu, written = (new - old for new, old in zip(used, self._used or used, strict=True))
            self._written += max(written, 0)
            if self._written > _BUSY_BYTES or (self._counts_cpu and cpu > _BUSY_SHARE * (now - self._looked_at)):
                self._active_at, self._written = now, 0
            self._looked_at, self._used = now, used
        too_long = self.step.wait == "brief" and now - self._began > _LONGEST_BRIEF_SECONDS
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
