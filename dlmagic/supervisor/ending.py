"""The one way that a run ends, whatever its launch."""

from __future__ import annotations

import abc
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from dlmagic.record.model import RunStatus
from dlmagic.supervisor.processes import WatchedProcess, WatchedWorker
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.transport import page

StopReason = Literal["timeout", "interrupted"]


@contextlib.contextmanager
def counting_interrupts(wake: Callable[[], None]) -> Iterator[list[int]]:
    """Collect interrupts in a list instead of raising them, so that none lands in the middle of the clean-up."""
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


class RunEnding(abc.ABC):
    """Follows a run to its end. A subclass says how its launch's process is stopped, and what its workers do then."""

    status: RunStatus = "crashed"  # stays so if following the run raises
    spares_late_batch = True  # a timeout is called off if the batch comes while the stacks are being collected

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.main = supervisor, supervisor.recorder.main

    def follow(self) -> None:
        """Return when the run is over and its record is final."""
        supervisor = self.supervisor
        try:
            if reason := self._wait_for_code():
                supervisor.freeze()
                self.interrupt()
                self.status = reason
            else:
                if self.code_failed():
                    self.drain()
                    self.collect_stacks([each for each in supervisor.workers() if each.page.phase != "idle"])
                self.status = self.wait_for_status()
        finally:
            try:
                self.drain()
                supervisor.freeze()
                self.release_workers()
            finally:
                try:
                    self.kill()
                finally:
                    supervisor.finish(self.status)

    def _wait_for_code(self) -> StopReason | None:
        """Listen until the user's code has ended, or must be stopped. In that case, return why."""
        while not self.code_ended():
            if reason := self.reason_to_stop():
                self.collect_stacks(self.supervisor.connected())
                if not self.spares_late_batch or self.reason_to_stop():
                    return reason
            self.step()
        return None

    @abc.abstractmethod
    def code_ended(self) -> bool:
        """Whether the user's code has returned, raised or died. Its process may live on."""

    @abc.abstractmethod
    def code_failed(self) -> bool:
        """Whether it ended badly, so that the record should say where the workers were."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """Stop the user's code, and give it time to unwind."""

    @abc.abstractmethod
    def wait_for_status(self) -> RunStatus:
        """The code has ended by itself: wait while its process winds up, and say how the run went."""

    @abc.abstractmethod
    def release_workers(self) -> None:
        """Detach or end the workers that are still there."""

    def kill(self) -> None:  # noqa: B027
        """Kill whatever must not outlive the run. Called even if an earlier step raised."""

    def reason_to_stop(self) -> StopReason | None:
        return "timeout" if self.supervisor.timed_out() else None

    def step(self) -> None:
        self.supervisor.step()

    def drain(self) -> None:
        self.supervisor.drain()

    def collect_stacks(self, processes: Sequence[WatchedProcess]) -> None:
        """Ask each process where it is: through its page, and by a signal if it does not answer."""

        def unanswered() -> list[WatchedProcess]:
            return [each for each in processes if each.connected and each.owes_stack]

        for each in processes:
            each.page.slots[page.STACK_REQUESTS] += 1
        if not self.supervisor.step_until(lambda: not unanswered(), 0.3):
            for each in unanswered():
                self.supervisor.ask_stack_by_signal(each)
            self.supervisor.step_until(lambda: not unanswered(), 0.2)
            self.supervisor.drain()

    def quit_workers(self) -> None:
        """Order the workers to send their last facts and exit."""
        for worker in self.supervisor.workers():
            worker.page.slots[page.ORDER] = page.QUIT

    def detach_workers(self) -> list[WatchedWorker]:
        """Order the workers to go on unwatched, and wait until they have left. Returns those that were ordered."""
        staying = [each for each in self.supervisor.workers() if each.page.slots[page.ORDER] == page.CARRY_ON]
        for worker in staying:
            worker.page.slots[page.ORDER] = page.DETACH
        self.supervisor.step_until(lambda: not self.supervisor.workers(), 1)
        return staying
