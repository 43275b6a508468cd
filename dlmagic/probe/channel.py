"""A watched process's connection to the supervisor."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import select
import socket
import sys
import tempfile
import threading
from typing import Any

from dlmagic.probe import system
from dlmagic.record import events, page
from dlmagic.record.events import Invitation
from dlmagic.record.page import Page

if sys.platform == "win32":
    from dlmagic.probe import named_pipes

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


class Channel:
    """Sends events. It holds one descriptor, opened early, so it still works when the process has none left."""

    def __init__(self, fd: int, shared: Page) -> None:
        self.fd = fd
        self.page = shared
        self.pid = os.getpid()
        self._lock = threading.RLock()
        if fd >= 0:
            own_descriptors.add(fd)

    @classmethod
    def closed(cls) -> Channel:
        return cls(-1, Page.private())

    @property
    def usable(self) -> bool:
        """False also in a process that the user's code forked from this one."""
        return self.fd >= 0 and os.getpid() == self.pid

    def send(self, kind: str, **fields: Any) -> None:
        if not self.usable:
            return
        data = memoryview(events.encode(kind, **fields))
        with self._lock:
            try:
                while data:
                    data = data[os.write(self.fd, data) :]
            except OSError as error:
                if error.errno is None:  # not the write's own error, but one from a signal handler
                    raise
                own_descriptors.discard(self.fd)  # the number may be the user's by now
                self.fd = -1

    def supervisor_gone(self) -> bool:
        if sys.platform == "win32":
            return self.fd >= 0 and named_pipes.is_broken(self.fd)
        if self.fd < 0 or not hasattr(select, "poll"):
            return False
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)  # it never writes, so anything to read is its end closing
        return any(flags & select.POLLHUP for _, flags in poller.poll(0))

    def close(self) -> None:
        with self._lock:
            fd, self.fd = self.fd, -1
            close_own(fd)


def connect(invitation: Invitation, capture: bool) -> Channel:
    """Join a run. With `capture`, descriptors 1 and 2 become pipes to the supervisor."""
    if sys.platform == "win32":
        tag = f"dlmagic-{secrets.token_hex(8)}"
        shared, streams = named_pipes.page_named(tag), (1, 2) if capture else ()

        def dial(stream: int) -> int:
            return named_pipes.dial(
                invitation.address, hello(invitation, page=tag, stream=stream, streams=len(streams))
            )

        joined = Channel(dial(0), shared)
        for target in streams:
            _become_stream(dial(target), target)
        return joined
    with contextlib.ExitStack() as temporary, socket.socket(socket.AF_UNIX) as link:
        link.settimeout(None)
        link.connect(invitation.address)
        page_fd = _anonymous_file()
        temporary.callback(os.close, page_fd)
        os.ftruncate(page_fd, page.SIZE)
        shared = Page.of_descriptor(page_fd)
        pipes = []
        for _ in range(2 if capture else 0):
            pipes.append(os.pipe())
            for end in pipes[-1]:
                temporary.callback(os.close, end)
        socket.send_fds(link, [hello(invitation)], [page_fd, *(reader for reader, _ in pipes)])
        for target, (_, writer) in enumerate(pipes, 1):
            os.dup2(writer, target)
        return Channel(link.detach(), shared)


def _become_stream(pipe: int, target: int) -> None:
    os.dup2(pipe, target)
    os.close(pipe)
    name = "stdout" if target == 1 else "stderr"
    stream = getattr(sys, name)
    # With no console Python has no stream, and with one it writes by calls that fail on a pipe.
    if stream is None or type(getattr(getattr(stream, "buffer", None), "raw", None)).__name__ == "_WindowsConsoleIO":
        raw = io.FileIO(target, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", newline="\n", write_through=True))


def hello(invitation: Invitation, **fields: Any) -> bytes:
    who = {"loader": invitation.loader, "worker": invitation.worker, "crew": invitation.crew}
    return events.encode("hello", token=invitation.token, pid=os.getpid(), **who, **fields)


def fill_standard_descriptors() -> None:
    """Where 0, 1 or 2 is closed, the next descriptor opened would take its number and receive what is printed."""
    for fd in range(3):
        try:
            os.fstat(fd)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


def _anonymous_file() -> int:
    if system.HAS_PROC and hasattr(os, "memfd_create"):
        return os.memfd_create("dlmagic")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
