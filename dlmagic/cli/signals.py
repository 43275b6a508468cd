"""Signals reach the script as they would under `python`: once each, whoever was named.

    front (the command's own PID) -> supervisor -> script -> workers, all in one process group

Ctrl-C, torchrun and most schedulers signal the whole group, so the script has had the signal already. `kill PID`
signals only the front. The supervisor tells the two apart by whether it got the signal too. And since it is not
the process that others know of, it outlives a SIGKILL of the command and can finish the record.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from dlmagic.cli import TROUBLE, UsageError, output
from dlmagic.system.fds import fill_standard_descriptors


def _named(names: str) -> list[int]:
    return [getattr(signal, name) for name in names.split() if hasattr(signal, name)]


STOPPING = _named("SIGTERM SIGINT SIGHUP SIGQUIT SIGKILL")
_PASSED_ON = _named("SIGTERM SIGINT SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM")
_SAME_SENDING = 0.1  # seconds between the front's and the supervisor's copy of one signal
_LAST_WORDS = 3.0  # seconds that output may still take once the command has been told to stop


def _handle(handler: Callable[[int], object]) -> None:
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup; the script inherits that
            signal.signal(number, lambda number, frame: handler(number))


class Inbox:
    """The supervisor's view of the signals that the command was sent."""

    def __init__(self, from_front: int | None) -> None:
        self.received: list[int] = []  # all so far
        self._from_front = from_front
        self._own: list[int] = []  # that the front has not told of yet
        self._told: list[tuple[int, float]] = []
        _handle(self._note)

    def _note(self, number: int) -> None:
        self.received.append(number)
        self._own.append(number)

    def to_pass_on(self) -> list[int]:
        """Signals that only the front got. If it has died, that is SIGKILL."""
        now, missed = time.monotonic(), []
        if self._from_front is not None:
            with contextlib.suppress(BlockingIOError):
                numbers = os.read(self._from_front, 256)
                self._told += [(number, now) for number in numbers]
                if not numbers:
                    self._from_front, missed = None, [int(signal.SIGKILL)]
        while self._told and now - self._told[0][1] >= _SAME_SENDING:
            number, _ = self._told.pop(0)
            if number in self._own:
                self._own.remove(number)
            else:
                missed.append(number)
        self.received += missed
        return missed

    def unless_stopped(self, write: Callable[[], int]) -> int:
        """Returns the status that `write` returns, or minus a signal that came while a pipe held it up."""
        status = [TROUBLE]
        writer = threading.Thread(target=lambda: status.append(write()), daemon=True)
        writer.start()
        while writer.is_alive():
            self.to_pass_on()
            stopping = [number for number in self.received if number in STOPPING]
            writer.join(_LAST_WORDS if stopping else 0.05)
            if stopping and writer.is_alive():
                return -stopping[-1]
        return status[-1]


def behind_a_front(supervise: Callable[[Inbox], int]) -> int:
    """Run `supervise` in a process of its own, and end as it does."""
    fill_standard_descriptors()
    if not hasattr(os, "fork"):  # on Windows, the console gives Ctrl-C to every process
        status = supervise(Inbox(None))
        return TROUBLE if status < 0 else status
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    pid = os.fork()
    if not pid:
        os.close(writer)
        inbox = Inbox(reader)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _be_supervisor(supervise, inbox)
    _handle(lambda number: os.write(writer, bytes([number])))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return _die_of(-status) if status < 0 else status


def _be_supervisor(supervise: Callable[[Inbox], int], inbox: Inbox) -> NoReturn:
    status = TROUBLE
    try:
        # Under the script's name, so that `killall dlmagic` counts as a signal to the front alone.
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write(os.path.basename(sys.executable))
        status = supervise(inbox)
        if status < 0:
            status = _die_of(-status)
    except UsageError as error:
        status = output.refuse(error)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _die_of(number: int) -> int:
    """A shell stops its loop, and a scheduler logs the cause, only if the command dies of the signal itself."""
    if number in _named("SIGTERM SIGINT SIGHUP"):
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    return TROUBLE
