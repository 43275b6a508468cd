"""Whether this process has descriptors to spare for a run. It is asked first, when even an import could fail."""

from __future__ import annotations

import contextlib
import errno
import os

from dlmagic.errors import LaunchError

NEEDED = 16  # for the supervisor's sockets and pipes, and for a module being imported


def check() -> None:
    with contextlib.ExitStack() as opened:
        try:
            for _ in range(NEEDED):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            limit = f"its limit of {os.sysconf('SC_OPEN_MAX'):,}" if hasattr(os, "sysconf") else "its limit"
            raise LaunchError(
                f"dlmagic needs {NEEDED} free file descriptors, and this process is at "
                f"{limit if error.errno == errno.EMFILE else 'the limit of the system'}. Open files hold them, and so "
                "does every batch that was kept from a loader with workers. Close or delete those, raise the limit "
                "with resource.setrlimit(resource.RLIMIT_NOFILE, ...), or restart the kernel."
            ) from None
