"""Seeing a cell's subprocess through to its end, however it was started."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from dlmagic.launch.keep import receiving
from dlmagic.launch.keep.kinds import Table
from dlmagic.launch.keep.receiving import Handover
from dlmagic.launch.subprocess import patience
from dlmagic.launch.subprocess.patience import Child
from dlmagic.record.model import RunStatus
from dlmagic.supervisor.supervisor import TICK, Supervisor
from dlmagic.transport import page


@contextlib.contextmanager
def counting_interrupts(wake: Callable[[], None]) -> Iterator[list[int]]:
    """An interrupt must not land in the middle of the clean-up, least of all a second one."""
    interrupts: list[int] = []

    def count(number: int, frame: object) -> None:
        interrupts.append(number)
        wake()

    in_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, count) if in_main else None
    try:
        yield interrupts
    finally:
        if in_main:
            signal.signal(signal.SIGINT, before or signal.default_int_handler)


def supervise(
    supervisor: Supervisor,
    start: Callable[[Handover | None], Child],
    table: Callable[[], Table],
    namespace: dict[str, Any],
) -> None:
    """`table` gives the notebook's objects as the subprocess will know them, for --keep."""
    status: RunStatus = "crashed"
    names = supervisor.options.keep
    with counting_interrupts(supervisor.hub.wake) as interrupts, contextlib.ExitStack() as cleanup:
        try:
            handover = cleanup.enter_context(receiving.handover(table())) if names else None
            child = start(handover)
            try:
                supervisor.may_signal, supervisor.run.process.pid = child.contains, child.pid
                status = _follow(supervisor, child, interrupts)
            finally:
                _end(supervisor, child)
        finally:
            supervisor.finish(status)
        if handover:
            receiving.take_over(handover, supervisor.from_cell.kept, names, namespace, supervisor.run)


def _follow(supervisor: Supervisor, child: Child, interrupts: list[int]) -> RunStatus:
    from_cell, cell = supervisor.from_cell, supervisor.recorder.cell

    def over() -> bool:
        return bool(from_cell.ended) or child.exit_code() is not None

    while not over() and not interrupts and not supervisor.timed_out():
        supervisor.step(0.005 if cell.left else TICK)
    if not over():
        status: RunStatus = "interrupted" if interrupts else "timeout"
        supervisor.collect_stacks(supervisor.connected())
        supervisor.freeze()
        child.interrupt()
        if supervisor.step_until(over, patience.GRACE_SECONDS):
            patience.see_out(supervisor, child, interrupts, patience.BRIEF_SECONDS)
        return status
    if not from_cell.ended:
        supervisor.drain()
    failed = not from_cell.ended or from_cell.ended.failed
    if failed:
        supervisor.drain()
        supervisor.collect_stacks([worker for worker in supervisor.workers() if worker.page.phase != "idle"])
    if not from_cell.ended:
        cell.set_exit_code(child.exit_code() or 0)
        return "crashed"
    interrupted = patience.see_out(supervisor, child, interrupts, supervisor.options.timeout)
    return "interrupted" if interrupted else "failed" if failed else "ok"


def _end(supervisor: Supervisor, child: Child) -> None:
    try:
        supervisor.drain()
        supervisor.freeze()
        supervisor.order_workers(page.QUIT)  # they send their last facts first
        supervisor.muted = True
        supervisor.step_until(
            lambda: not any(m.page.phase == "idle" and m.silence < 1 for m in supervisor.workers()), 0.4
        )
        if supervisor.from_cell.done:
            supervisor.step_until(lambda: not supervisor.recorder.cell.connected, 0.3)
        if supervisor.hub.peers:
            child.terminate([child.pid, *(member.process.pid or child.pid for member in supervisor.workers())])
            supervisor.step_until(lambda: not supervisor.hub.peers, 0.3)
    finally:
        child.end()
    for member in supervisor.recorder.members():
        exit_code = child.exit_codes.get(member.worker.pid or 0)
        if (
            exit_code is not None
            and member.worker.exit_code is None
            and not (member.frozen and (exit_code or member.worker.phase != "idle"))
        ):
            member.set_exit_code(exit_code)
