"""Whether this process has touched CUDA, found out without touching it."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import sys
import warnings

_DRIVER = "libcuda.so.1"
_PATIENCE_SECONDS = 10


def torch_is_initialised() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized())


def driver_is_initialised() -> bool:
    """torch.cuda.is_available() is enough for this. Until then, the driver answers every question with an error."""
    if sys.platform != "linux":
        return False
    try:
        driver = ctypes.CDLL(_DRIVER, os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def initialise_driver() -> bool:
    """Only for dlmagic's own subprocesses."""
    return bool(ctypes.CDLL(_DRIVER).cuInit(0) == 0)


def is_lost_in_a_fork() -> bool:
    return torch_is_initialised() or (driver_is_initialised() and not _works_in_a_fork())


@functools.cache  # a driver that has been initialised stays so
def _works_in_a_fork() -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # a kernel always has threads
        pid = os.fork()
    if pid == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_PATIENCE_SECONDS)
            torch = sys.modules.get("torch")
            os._exit(0 if initialise_driver() and not (torch and torch.cuda._is_in_bad_fork()) else 1)
        finally:
            os._exit(1)
    try:
        return os.waitpid(pid, 0)[1] == 0
    except ChildProcessError:  # someone else in the kernel reaps children
        return False
