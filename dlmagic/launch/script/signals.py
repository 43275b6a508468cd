"""Makes signals reach the script as they would under `python`: once each, whichever process was named.

    command (the PID that others know) -> supervisor -> script -> workers, all in one process group

Ctrl-C, torchrun and most schedulers signal the whole group, so the script has had the signal already. `kill PID`
signals only the command. The supervisor tells the two apart by whether it got the signal too. Being a process of
its own, it also outlives a SIGKILL of the command and can finish the record.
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

from dlmagic.system.fds import fill_standard_descriptors


def _named(names: str) -> list[int]:
    return [getattr(signal, name) for name in names.split() if hasattr(signal, name)]


STOPPING = _named("SIGTERM SIGINT SIGHUP SIGQUIT SIGKILL")
_PASSED_ON = _named("SIGTERM SIGINT SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM")
_SAME_SENDING = 0.1  # seconds between the command's and the supervisor's copy of one signal
_REPORT_SECONDS = 3.0  # that output may still take once the command has been told to stop
_FAILURE = 1  # exit status


def _handle(handler: Callable[[int], object]) -> None:
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup; the script inherits that
            signal.signal(number, lambda number, frame: handler(number))


class ReceivedSignals:
    """The supervisor's view of the signals that the command was sent."""

    def __init__(self, from_command: int | None) -> None:
        self._all: list[int] = []
        self._from_command = from_command
        self._own: list[int] = []  # sent to this process, and not yet matched with one of the command's
        self._told: list[tuple[int, float]] = []  # sent to the command, and when it told of them
        _handle(self._note)

    @property
    def stopping(self) -> list[int]:
        """All the signals so far that ask a program to stop, in order."""
        return [number for number in self._all if number in STOPPING]

    def _note(self, number: int) -> None:
        self._all.append(number)
        self._own.append(number)

    def to_pass_on(self) -> list[int]:
        """New signals that only the command got. If it has died, that is SIGKILL."""
        now, missed = time.monotonic(), []
        if self._from_command is not None:
            with contextlib.suppress(BlockingIOError):
                numbers = os.read(self._from_command, 256)
                self._told += [(number, now) for number in numbers]
                if not numbers:
                    self._from_command, missed = None, [int(signal.SIGKILL)]
        while self._told and now - self._told[0][1] >= _SAME_SENDING:
            number, _ = self._told.pop(0)
            if number in self._own:
                self._own.remove(number)
            else:
                missed.append(number)
        self._all += missed
        return missed

    def unless_stopped(self, write: Callable[[], int]) -> int:
        """Call `write` and return its status, or minus a signal that came while a pipe held it up."""
        status = [_FAILURE]
        writer = threading.Thread(target=lambda: status.append(write()), daemon=True)
        writer.start()
        while writer.is_alive():
            self.to_pass_on()
            stopping = self.stopping
            writer.join(_REPORT_SECONDS if stopping else 0.05)
            if stopping and writer.is_alive():
                return -stopping[-1]
        return status[-1]


def fork_supervisor(supervise: Callable[[ReceivedSignals], int]) -> int:
    """Run `supervise` in a child process, and end as it does. It returns a status, or minus a signal to die of."""
    fill_standard_descriptors()
    if not hasattr(os, "fork"):  # on Windows, the console gives Ctrl-C to every process
        status = supervise(ReceivedSignals(None))
        return _FAILURE if status < 0 else status
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    pid = os.fork()
    if pid:
        _handle(lambda number: os.write(writer, bytes([number])))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return _die_if_signalled(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    try:
        os.close(writer)
        received = ReceivedSignals(reader)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # Under the script's name, so that `killall dlmagic` counts as a signal to the command alone.
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write(os.path.basename(sys.executable))
        os._exit(_die_if_signalled(supervise(received)))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(_FAILURE)


def _die_if_signalled(status: int) -> int:
    """Die of the signal that a negative status names: only then do shells stop a loop, and schedulers log it."""
    if -status in _named("SIGTERM SIGINT SIGHUP"):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return _FAILURE if status < 0 else status
