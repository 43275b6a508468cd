"""Seeing the script's interpreter through to its end. Unlike a cell's subprocess, it ends in its own way and time."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import psutil

import dlmagic
from dlmagic.cli import signals
from dlmagic.cli.live import Live
from dlmagic.launch.script.program import Job
from dlmagic.record import codec
from dlmagic.record.model import Finding, Loader, RunStatus, Worker
from dlmagic.supervisor import relay
from dlmagic.supervisor.outcome import conclude
from dlmagic.supervisor.processes import signal_name
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.transport import page

_GRACE_SECONDS = 2.0  # for `finally` blocks after a timeout
_STACKS_LAST = 2.0  # a script that outlives a signal by this long is going on, and they no longer describe it
_UNWINDING_SECONDS = 10.0  # torch alone waits five for a stuck worker
# The current folder is set aside while dlmagic is imported, since its files could shadow the standard library.
_START = (
    "import sys; path = sys.path[:]; sys.path[:] = [*filter(None, path), sys.argv[1]]; "
    "from dlmagic.launch.script.main import main; sys.path[:] = path; main(sys.argv[2])"
)


class Follower:
    def __init__(self, supervisor: Supervisor, live: Live, inbox: signals.Inbox) -> None:
        self.fatal_signal: int | None = None  # sent to the command, and it ended the script
        self._supervisor, self._live, self._inbox = supervisor, live, inbox
        self._cell = supervisor.recorder.cell
        self._noted = 0
        self._stacks_taken: float | None = None
        self._released = self._timed_out = False
        self._held_up: list[tuple[Loader, float, list[Worker]]] = []
        self._signalled_at = float("-inf")
        supervisor.invitation.outlives = True  # exit handlers run after the watch has ended
        supervisor.may_signal = _is_descendant
        relay.LIMIT = sys.maxsize  # that bound spares a Jupyter server; a log should be whole

    def follow(self, job: Job) -> None:
        supervisor = self._supervisor
        job.invitation = supervisor.invitation
        with _started(job) as self._script:
            supervisor.run.process.pid = self._script.pid
            while self._script.poll() is None:
                supervisor.step(0.01 if self._cell.left else 0.05)
                self._take_signals()
                self._remember_waits()
                if supervisor.from_cell.done and not self._released:
                    self._release()
                elif supervisor.timed_out() and not self._released:
                    self._time_out()
        supervisor.drain()
        self._note_signals()
        status = self._status(self._script.returncode)
        self._end_workers(status)
        supervisor.finish(status)
        self._conclude()

    def _take_signals(self) -> None:
        supervisor, missed = self._supervisor, self._inbox.to_pass_on()
        stopping = self._note_signals()
        if any(number in signals.STOPPING for number in missed):
            supervisor.collect_stacks(supervisor.connected())
            self._stacks_taken = time.monotonic()
        if stopping:  # SIGKILL may follow at any moment
            self._live.save(supervisor.run)
        for number in missed:
            self._script.send_signal(number)
        if self._stacks_taken and time.monotonic() - self._stacks_taken > _STACKS_LAST:
            self._stacks_taken = None
            for member in supervisor.connected():
                member.page.slots[page.STACK_REQUESTS] = 0

    def _note_signals(self) -> bool:
        new = [number for number in self._inbox.received[self._noted :] if number in signals.STOPPING]
        self._noted = len(self._inbox.received)
        for number in new:
            self._signalled_at = time.monotonic()
            name = signal_name(-number)
            note = Finding("signal", "info", f"The command was sent {name}.", evidence={"signal": name})
            self._supervisor.recorder.note(note)
        return bool(new)

    def _remember_waits(self) -> None:
        """Ctrl-C unwinds the loop and the workers at once, and with them the hang that made the user press it."""
        if time.monotonic() - self._signalled_at > _UNWINDING_SECONDS and not self._released:
            waiting = [loader for loader in self._supervisor.run.loaders if loader.waiting >= 1]
            self._held_up = [(loader, loader.waiting, list(map(copy.copy, loader.workers))) for loader in waiting]

    def _restore_waits(self) -> None:
        for loader, waiting, workers in self._held_up:
            loader.waiting = max(loader.waiting, waiting)
            for worker, was in zip(loader.workers, workers, strict=False):
                if was.status == "stalled":
                    worker.stall, worker.stack, worker.phase = was.stall, was.stack, was.phase
                    worker.status = "stopped"

    def _release(self) -> None:
        """The script's code has ended. Its workers go on unwatched, until Python ends them as it always does."""
        supervisor, self._released = self._supervisor, True
        supervisor.drain()
        if supervisor.from_cell.done and supervisor.from_cell.done.failed:
            supervisor.collect_stacks([worker for worker in supervisor.workers() if worker.page.phase != "idle"])
        supervisor.freeze()
        self._cell.frozen = False  # it may yet crash in an exit handler
        supervisor.order_workers(page.DETACH)
        supervisor.step_until(lambda: not supervisor.workers(), 1)
        self._cell.page.slots[page.ORDER] = page.DETACH

    def _time_out(self) -> None:
        supervisor = self._supervisor
        supervisor.collect_stacks(supervisor.connected())
        if not supervisor.timed_out():
            return
        self._timed_out = True
        supervisor.freeze()
        supervisor.order_workers(page.QUIT)
        self._cell.page.slots[page.ORDER] = page.QUIT
        self._script.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        if not supervisor.step_until(lambda: self._script.poll() is not None, _GRACE_SECONDS):
            self._script.kill()
            self._script.wait()

    def _status(self, exit_code: int) -> RunStatus:
        run, received = self._supervisor.run, self._inbox.received
        if self._timed_out:
            return "timeout"
        self._cell.set_exit_code(exit_code)
        if not exit_code:
            return "ok"
        stopped_by = [number for number in received if number in signals.STOPPING]
        if -exit_code in stopped_by:
            self.fatal_signal = -exit_code
            return "interrupted"
        if run.error and run.error.is_a("KeyboardInterrupt", *["SystemExit"] * bool(stopped_by)):
            self.fatal_signal = signal.SIGINT if signal.SIGINT in received and run.error.type != "SystemExit" else None
            return "interrupted"
        return "failed" if run.error and exit_code > 0 else "crashed"

    def _end_workers(self, status: RunStatus) -> None:
        """Workers whose loop has died. Whatever else the script started is left alone, as Python leaves it."""
        supervisor = self._supervisor
        if status in ("interrupted", "ok"):  # a signal to the whole job says nothing about its loaders
            shared = {signal_name(-number) for number in self._inbox.received if number in signals.STOPPING}
            for member in supervisor.recorder.members():
                member.frozen |= bool(shared) and member.worker.signal in {*shared, None}
        supervisor.freeze()
        supervisor.order_workers(page.QUIT)
        supervisor.step_until(lambda: not supervisor.hub.peers, 0.5)
        for pid in filter(None, [worker.process.pid for worker in supervisor.workers()]):
            with contextlib.suppress(psutil.Error):  # still connected, so the PID is still the worker's
                psutil.Process(pid).kill()

    def _conclude(self) -> None:
        run = self._supervisor.run
        if run.status == "crashed" and not run.process.crash and not run.process.signal:
            run.process.crash = self._live.last_frames()  # os._exit has just told of them
        if run.status == "interrupted":
            self._restore_waits()
        conclude(self._supervisor, None)
        if run.status in ("interrupted", "crashed"):  # the errors that stand for these are a notebook's
            run.error = None
        elif run.status == "timeout" and run.error:
            run.error.message = run.error.message.replace("The cell", f"The {run.subject}")
        if run.status in ("interrupted", "crashed") and not run.process.crash:
            run.process = self._live.with_last_stack(run.process)


def _is_descendant(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    return False


@contextlib.contextmanager
def _started(job: Job) -> Iterator[subprocess.Popen[bytes]]:
    """With this command's interpreter flags, descriptors, terminal and process group."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags += ["-u"] * getattr(sys.stdout, "write_through", False)
    handle, file = tempfile.mkstemp(prefix="dlmagic-", suffix=".json")
    try:
        with open(handle, "w") as stream:
            json.dump(codec.encode(job), stream)
        home = os.path.dirname(os.path.dirname(dlmagic.__file__))
        shown = [job.target, *job.args]  # only for `ps`
        script = subprocess.Popen([sys.executable, *flags, "-c", _START, home, file, *shown], close_fds=False)
        try:
            yield script
        finally:
            script.kill()
            script.wait()
    finally:
        with contextlib.suppress(FileNotFoundError):  # the script removes it as it starts
            os.unlink(file)
