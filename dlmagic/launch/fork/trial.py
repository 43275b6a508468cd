"""Forking the kernel, and finding out in a throwaway fork whether something would work in one."""

from __future__ import annotations

import faulthandler
import os
import signal
import warnings
from collections.abc import Callable

_PATIENCE_SECONDS = 10


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # a kernel always has threads
        return os.fork()


def passes(trial: Callable[[], object]) -> bool:
    """Whether `trial` returns something true, and neither raises, crashes nor hangs."""
    import resource

    if not (pid := fork()):
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_PATIENCE_SECONDS)
            os._exit(0 if trial() else 1)
        finally:
            os._exit(1)
    try:
        return os.waitpid(pid, 0)[1] == 0
    except ChildProcessError:  # someone else in the kernel reaps children
        return False
