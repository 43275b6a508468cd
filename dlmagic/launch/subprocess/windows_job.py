"""A cell's subprocess on Windows. A job object holds all that it starts, and ends them even if the kernel dies."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import subprocess
import sys
import threading
import time
from ctypes import wintypes

import psutil

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_QUERY_LIMITED_INFORMATION = 0x1000
_FOREVER = wintypes.DWORD(0xFFFFFFFF)
_TERMINATED = 0x10000  # multiprocessing reads this exit code as SIGTERM


class _Handle(wintypes.HANDLE):
    """ctypes would turn a plain HANDLE into an int, and pass that back as 32 bits."""


_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = _kernel32.CreateEventW.restype = _kernel32.OpenProcess.restype = _Handle


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = [
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    ]


class _Accounting(ctypes.Structure):
    """JOBOBJECT_BASIC_ACCOUNTING_INFORMATION"""

    _fields_ = [
        ("times", ctypes.c_int64 * 4),
        ("faults_and_total", wintypes.DWORD * 2),
        ("active", wintypes.DWORD),
        ("terminated", wintypes.DWORD),
    ]


def _check(result: object) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


def _interrupt_event(token: str) -> _Handle:
    """The named event that stands in for SIGINT, since Windows cannot signal one process."""
    event = _kernel32.CreateEventW(None, False, False, f"dlmagic-interrupt-{token[:16]}")
    _check(event)
    return event


def take_interrupts(token: str) -> None:
    """In the subprocess: raise SIGINT whenever the kernel sets the event."""
    event = _interrupt_event(token)

    def wait() -> None:
        while _kernel32.WaitForSingleObject(event, _FOREVER) == 0:
            signal.raise_signal(signal.SIGINT)

    threading.Thread(target=wait, name="dlmagic-interrupts", daemon=True).start()


class Job:
    def __init__(self, command: list[str], token: str) -> None:
        self.exit_codes: dict[int, int] = {}
        self._event = _interrupt_event(token)
        self._job = _kernel32.CreateJobObjectW(None, None)
        _check(self._job)
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
        _check(
            _kernel32.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        )
        # Suspended, because a virtual environment's python.exe at once starts the real one, which must be in the job.
        flags = _CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, creationflags=flags
        )
        self.pid = self.process.pid
        try:
            _check(_kernel32.AssignProcessToJobObject(self._job, _Handle(self.process._handle)))
            psutil.Process(self.pid).resume()
        except BaseException:
            self.process.kill()
            self.end()
            raise

    def exit_code(self) -> int | None:
        return self.process.poll()

    def contains(self, pid: int) -> bool:
        process, inside = _kernel32.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid), wintypes.BOOL()
        if process:
            _kernel32.IsProcessInJob(process, self._job, ctypes.byref(inside))
            _kernel32.CloseHandle(process)
        return bool(inside)

    def interrupt(self) -> None:
        _kernel32.SetEvent(self._event)

    def terminate(self, pids: list[int]) -> None:
        """End the whole job at once. Windows frees semaphores and shared memory itself, so nobody need clean up."""
        _kernel32.TerminateJobObject(self._job, _TERMINATED)

    def _active_processes(self) -> int:
        counts = _Accounting()
        _kernel32.QueryInformationJobObject(self._job, _ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None)
        return int(counts.active)

    def end(self) -> None:
        self.terminate([])
        deadline = time.monotonic() + 2
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        while self._active_processes() and time.monotonic() < deadline:  # until then, they still hold their files
            time.sleep(0.005)
        _kernel32.CloseHandle(self._job)
        _kernel32.CloseHandle(self._event)
