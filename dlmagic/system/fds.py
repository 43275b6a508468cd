"""dlmagic's own file descriptors in this process."""

from __future__ import annotations

import contextlib
import os

# dlmagic's descriptors in this process. They are counted apart from the user's, and a forked worker closes them.
own_descriptors: set[int] = set()


def close_own(fd: int) -> None:
    if fd in own_descriptors:
        own_descriptors.discard(fd)
        with contextlib.suppress(OSError):
            os.close(fd)


def close_inherited() -> None:
    for fd in list(own_descriptors):
        close_own(fd)


def fill_standard_descriptors() -> None:
    """Where 0, 1 or 2 is closed, the next descriptor opened would take its number and receive what is printed."""
    for fd in range(3):
        try:
            os.fstat(fd)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
