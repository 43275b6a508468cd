"""The kernel launch: no subprocess for the loop. A thread supervises, and every hook is undone afterwards."""

from __future__ import annotations

import _thread
import os
import signal
import threading
from typing import Any

from dlmagic.introspect import descriptors
from dlmagic.launch.cell import Cell, execute
from dlmagic.launch.subprocess.parent import counting_interrupts
from dlmagic.probe import hooks
from dlmagic.probe.loop.loop_probe import LoopProbe
from dlmagic.record.model import RunStatus
from dlmagic.supervisor.processes import WatchedWorker
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.transport import channel, page


class InProcess:
    """Watches this process's loaders from `start` to `stop`."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._stopping = self._timed_out = False
        self._outer = hooks.active()
        self._thread = threading.Thread(target=self._supervise, name="dlmagic-supervisor", daemon=True)
        self._status: RunStatus = "ok"

    def start(self) -> None:
        supervisor = self._supervisor
        if not self._outer:
            descriptors.remember_jupyter_descriptors()
        self._channel = channel.connect(supervisor.invitation, capture=False)
        self._probe = LoopProbe(self._channel, supervisor.invitation, supervisor.options)
        self._thread.start()
        hooks.attach(self._probe)

    def stop(self, error: BaseException | None) -> None:
        if os.getpid() != self._probe.pid:  # the user's code forked, and this is its child
            return
        supervisor = self._supervisor
        with counting_interrupts(supervisor.hub.wake):
            hooks.detach(self._probe)
            self._probe.close(error)
            self._channel.close()
            if self._timed_out:
                self._status = "timeout"
            elif error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0)):
                self._status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            self._stopping = True
            supervisor.hub.wake()
            self._thread.join()
        if self._outer and self._outer.open:
            self._outer.adopt(supervisor.run.loaders)

    def _supervise(self) -> None:
        supervisor = self._supervisor
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            while not self._stopping:
                supervisor.step()
                if not self._timed_out and supervisor.timed_out():
                    self._time_out()
            self._let_workers_go()
        finally:
            supervisor.finish(self._status)

    def _time_out(self) -> None:
        supervisor = self._supervisor
        supervisor.collect_stacks(supervisor.connected())
        if not supervisor.timed_out() or self._stopping:
            return
        self._timed_out = True
        supervisor.freeze()
        for member in supervisor.workers():
            if member.page.slots[page.PHASE] < page.IDLE:  # or torch would wait five seconds for each
                member.page.slots[page.ORDER] = page.QUIT
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        else:
            _thread.interrupt_main()

    def _let_workers_go(self) -> None:
        """Workers that are still alive belong to the user's loader, and go on without us."""
        supervisor = self._supervisor
        supervisor.drain()
        supervisor.step_until(lambda: not supervisor.recorder.cell.connected, 1)
        if self._status in ("failed", "interrupted"):
            supervisor.collect_stacks([worker for worker in supervisor.workers() if worker.page.phase != "idle"])
        supervisor.freeze()
        members = supervisor.recorder.members()
        supervisor.step_until(
            lambda: all(
                m.connected or m.left or m.worker.exit_code is not None or not m.watched or not m.worker.pid
                for m in members
            ),
            0.2,
        )
        staying = [m for m in supervisor.workers() if m.page.slots[page.ORDER] == page.CARRY_ON]
        for member in staying:
            member.page.slots[page.ORDER] = page.DETACH
        supervisor.step_until(lambda: not supervisor.workers(), 1)
        supervisor.drain()
        for member in staying:
            if isinstance(member, WatchedWorker) and member.page.phase != "done" and member.launcher_pid:
                member.detached = True
                self._probe.detached_pages[member.launcher_pid] = member.page


def launch(shell: Any, cell: Cell, supervisor: Supervisor) -> BaseException | None:
    """Returns the cell's own exception, whose frames are still alive."""
    watching, error = InProcess(supervisor), None
    watching.start()
    try:
        error = execute(shell, cell)
    finally:
        watching.stop(error)
    return error
