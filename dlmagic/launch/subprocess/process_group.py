"""The process group of a cell's subprocess: how it is tied to the kernel's life, and how it is ended."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import threading
import time
from collections.abc import Iterator

import psutil

from dlmagic.system import fds, proc

_SET_SUBREAPER, _GET_SUBREAPER = 36, 37
_F_SETSIG = 10


@contextlib.contextmanager
def new_lifeline(cleanup: contextlib.ExitStack) -> Iterator[int]:
    """The reading end of a pipe, for a subprocess to inherit. The kernel holds the other until `cleanup` or death."""
    lifeline, kernel_end = os.pipe()
    fds.own_descriptors.add(kernel_end)
    cleanup.callback(fds.close_own, kernel_end)
    try:
        yield lifeline
    finally:
        os.close(lifeline)


def lead_group(lifeline: int) -> None:
    """In the subprocess: start a process group that is killed when the kernel's end of the lifeline closes."""
    import fcntl

    fds.own_descriptors.add(lifeline)
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    os.set_inheritable(lifeline, False)
    if not proc.HAS_PROC:
        threading.Thread(target=_die_with_kernel, args=(lifeline,), name="dlmagic-lifeline", daemon=True).start()
        return
    # Linux does it itself, even if the cell never lets go of the GIL.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, _F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        os._exit(1)  # the kernel died before that was set up


def _die_with_kernel(lifeline: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _adopt_orphans(adopt: bool) -> bool:
    """Inherit orphaned workers, to reap them: a container's first process may not. Returns the old setting."""
    if not proc.HAS_PROC:
        return False
    libc, before = ctypes.CDLL(None), ctypes.c_int()
    libc.prctl(_GET_SUBREAPER, ctypes.byref(before), 0, 0, 0)
    libc.prctl(_SET_SUBREAPER, int(adopt), 0, 0, 0)
    return bool(before.value)


class Group:
    """The kernel's handle on the group. On Linux the leader is reaped last, so no other group can get its number."""

    def __init__(self, leader: int) -> None:
        self.pid = leader
        self.exit_codes: dict[int, int] = {}
        self._ended = False
        self._adopted_before = _adopt_orphans(True)
        with contextlib.suppress(OSError):
            os.setpgid(leader, leader)  # the child does the same, and either may come first

    def exit_code(self) -> int | None:
        if self.pid in self.exit_codes:
            return self.exit_codes[self.pid]
        try:
            if not proc.HAS_PROC:  # macOS has waitid only since Python 3.13
                self._reap(self.pid)
                return self.exit_codes.get(self.pid)
            result = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # someone else in the kernel reaps children
            self._ended = True
            return 0
        if result is None:
            return None
        return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status

    def _reap(self, which: int) -> bool:
        pid, status = os.waitpid(which, os.WNOHANG)
        if pid:
            self.exit_codes[pid] = os.waitstatus_to_exitcode(status)
        return bool(pid)

    def contains(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            return not self._ended and os.getpgid(pid) == self.pid
        return False

    def _signal(self, number: int) -> None:
        self.exit_code()
        # A number is not given out while its group has members, so a new process with it means that ours are gone.
        if not self._ended and not (self.pid in self.exit_codes and psutil.pid_exists(self.pid)):
            with contextlib.suppress(OSError):
                os.killpg(self.pid, number)

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def terminate(self, pids: list[int]) -> None:
        """Kill these and ask the rest to go, which lets multiprocessing's resource tracker clean up after them."""
        for pid in filter(self.contains, pids):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self._signal(signal.SIGTERM)

    def end(self) -> None:
        self._signal(signal.SIGKILL)
        self._ended, deadline = True, time.monotonic() + 2
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:  # a process stuck in the operating system cannot be waited for
                if not self._reap(-self.pid):
                    time.sleep(0.001)
        _adopt_orphans(self._adopted_before)
