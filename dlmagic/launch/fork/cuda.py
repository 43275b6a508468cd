"""Whether this process has touched CUDA, found out without touching it."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from dlmagic.launch.fork import trial

_DRIVER = "libcuda.so.1"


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
    torch = sys.modules.get("torch")
    return trial.passes(lambda: initialise_driver() and not (torch and torch.cuda._is_in_bad_fork()))
