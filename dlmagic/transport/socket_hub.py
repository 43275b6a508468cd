"""The hub on Linux and macOS."""

from __future__ import annotations

import contextlib
import os
import secrets
import selectors
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable

from dlmagic.system import proc
from dlmagic.system.fds import close_own, own_descriptors
from dlmagic.transport.events import Hello
from dlmagic.transport.hub import Hub, Peer, Sink
from dlmagic.transport.page import Page
from dlmagic.transport.wire import Decoder

_CHUNK = 1 << 16


class SocketHub(Hub):
    """Listens on a Unix socket. A process says hello with the run's token, and hands over its page and pipes."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._folder = None if proc.HAS_PROC else tempfile.mkdtemp(prefix="dlmagic-")
        # Linux's abstract names need no file, so they work with a full disk and leave nothing behind.
        self.address = os.path.join(self._folder, "hub") if self._folder else f"\0dlmagic-{secrets.token_hex(8)}"
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()  # neither holds a descriptor
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            self._listen_to(listener.detach(), self._accept)
        self._waking = threading.RLock()
        reader, self._waker = os.pipe()
        own_descriptors.add(self._waker)
        self._listen_to(reader, lambda fd: os.read(fd, _CHUNK))

    def wait(self, timeout: float) -> list[selectors.SelectorKey]:
        return [key for key, _ in self._selector.select(timeout)]

    def handle(self, ready: list[selectors.SelectorKey]) -> None:
        for key in ready:
            with contextlib.suppress(BlockingIOError):
                key.data(key.fd)

    def wake(self) -> None:
        """Make `wait` return; safe from another thread or a signal handler."""
        with self._waking:
            if self._waker in own_descriptors:
                os.write(self._waker, b".")

    def close(self) -> None:
        with self._waking:  # or another thread could write to the number once it is the user's
            waker, self._waker = self._waker, -1
        close_own(waker)
        for key in list(self._selector.get_map().values()):
            self._drop(key.fd)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _listen_to(self, fd: int, handler: Callable[[int], object]) -> None:
        own_descriptors.add(fd)
        os.set_blocking(fd, False)
        os.set_inheritable(fd, False)
        self._selector.register(fd, selectors.EVENT_READ, handler)

    def _drop(self, fd: int) -> None:
        self._selector.unregister(fd)
        close_own(fd)

    def _accept(self, fd: int) -> None:
        listener = socket.socket(fileno=fd)
        try:
            self._listen_to(listener.accept()[0].detach(), self._greet)
        except BlockingIOError:
            pass
        except OSError:  # no descriptor left: refuse newcomers, who then run unwatched, rather than block them
            self._drop(fd)
        finally:
            listener.detach()

    def _greet(self, fd: int) -> None:
        link = socket.socket(fileno=fd)
        try:
            data, handed, _, _ = socket.recv_fds(link, _CHUNK, 3)
        except ConnectionError:
            data, handed = b"", []
        finally:
            link.detach()
        decoder = Decoder()
        events = decoder.feed(data)
        hello = events.pop(0) if events else None
        if not handed or not isinstance(hello, Hello) or not self._is_invited(hello):
            for each in handed:
                os.close(each)
            self._drop(fd)
            return
        peer = Peer(hello, Page.of_descriptor(handed[0]), open_streams=len(handed) - 1, decoder=decoder)
        os.close(handed[0])
        self._selector.modify(fd, selectors.EVENT_READ, lambda fd: self._read_events(peer, fd))
        for number, pipe in enumerate(handed[1:], 1):
            self._listen_to(pipe, lambda fd, number=number: self._read_output(peer, number, fd))  # type: ignore[misc]
        self._admit(peer)
        for event in events:
            self._sink.event(peer, event)

    def _read_events(self, peer: Peer, fd: int) -> None:
        try:
            data = os.read(fd, 16 * _CHUNK)
        except ConnectionError:
            data = b""
        self._take_events(peer, data)
        if not data:
            self._drop(fd)

    def _read_output(self, peer: Peer, number: int, fd: int) -> None:
        data = os.read(fd, _CHUNK)
        self._take_output(peer, number, data)
        if not data:
            self._drop(fd)
