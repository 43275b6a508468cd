"""A watched process's end of its connection on Windows, where a process cannot hand over descriptors."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys

from dlmagic.transport import page
from dlmagic.transport.page import Page

assert sys.platform == "win32"

import _winapi  # noqa: E402
import msvcrt  # noqa: E402

_PATIENCE_MS = 10_000


def page_named(tag: str) -> Page:
    """The shared page with this name. The first process to ask makes it, and it lasts while any has it."""
    return Page(mmap.mmap(-1, page.SIZE, tagname=tag))


def connect(address: str, hello: bytes) -> int:
    """Connects, and returns a descriptor rather than a handle, so that faulthandler and dup2 can use it."""
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    while True:
        try:
            handle = _winapi.CreateFile(address, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, 0, _winapi.NULL)
            break
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
            _winapi.WaitNamedPipe(address, _PATIENCE_MS)
    fd = msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)
    os.write(fd, hello)
    return fd


def is_broken(fd: int) -> bool:
    with contextlib.suppress(OSError):
        _winapi.PeekNamedPipe(msvcrt.get_osfhandle(fd))
        return False
    return True
