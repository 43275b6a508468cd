"""The hub on Windows."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import queue
import secrets
import sys
import threading
from typing import Any

from dlmagic.transport import named_pipes
from dlmagic.transport.events import Hello
from dlmagic.transport.hub import Hub, Peer, Sink
from dlmagic.transport.page import Page
from dlmagic.transport.wire import Decoder

assert sys.platform == "win32"

_BACKLOG = 256  # chunks; beyond it a process that floods its output waits, as it would on a full pipe
_LONGEST_HELLO = 4096


class _Connection(asyncio.Protocol):
    """One of a process's three pipes. Its hello says whose it is, and whether it carries events, stdout or stderr."""

    def __init__(self, hub: PipeHub) -> None:
        self._hub = hub
        self._head = b""
        self.hello: Hello
        self.page: Page | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._hub.transports.add(transport)

    def data_received(self, data: bytes) -> None:
        if self.page is None:
            line, complete, data = (self._head + data).partition(b"\n")
            self._head = line
            if not complete and len(line) < _LONGEST_HELLO:
                return
            hello = next(iter(Decoder().feed(line + b"\n")), None)
            if not isinstance(hello, Hello) or not self._hub._is_invited(hello):
                self._transport.close()
                return
            self.hello, self.page = hello, named_pipes.page_named(hello.page)  # at once, while its maker is alive
            self._hub.deliver(self, None)
        if data:
            self._hub.deliver(self, data)

    def connection_lost(self, error: Exception | None) -> None:
        self._hub.transports.discard(self._transport)
        if self.page is not None:
            self._hub.deliver(self, b"")


_Arrival = tuple[_Connection, bytes | None]


class PipeHub(Hub):
    """Listens on a named pipe. Windows cannot select on pipes, so asyncio reads them in a thread."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self.address = rf"\\.\pipe\dlmagic-{secrets.token_hex(8)}"
        self.transports: set[Any] = set()
        self._arrivals: queue.SimpleQueue[_Arrival | None] = queue.SimpleQueue()  # safe in a signal handler
        self._room = threading.Semaphore(_BACKLOG)
        self._closed = False
        started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._serve, args=(started,), name="dlmagic-hub", daemon=True)
        self._thread.start()
        self._loop = started.result()

    def _serve(self, started: concurrent.futures.Future[asyncio.AbstractEventLoop]) -> None:
        try:
            loop = asyncio.ProactorEventLoop()
            loop.set_exception_handler(lambda *_: None)  # a pipe that breaks is a process that died
            servers = loop.run_until_complete(loop.start_serving_pipe(lambda: _Connection(self), self.address))
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(loop)
        with contextlib.closing(loop):
            loop.run_forever()
            for each in (*servers, *self.transports):
                each.close()
            loop.run_until_complete(asyncio.sleep(0))

    def deliver(self, connection: _Connection, data: bytes | None) -> None:
        """From the reading thread. None announces the connection."""
        if not self._closed:
            self._room.acquire()
            self._arrivals.put((connection, data))

    def wait(self, timeout: float) -> list[_Arrival]:
        arrivals = []
        with contextlib.suppress(queue.Empty):
            arrivals.append(self._arrivals.get(timeout=timeout))
            while True:
                arrivals.append(self._arrivals.get_nowait())
        return [arrival for arrival in arrivals if arrival]

    def handle(self, ready: list[_Arrival]) -> None:
        for connection, data in ready:
            self._room.release()
            hello = connection.hello
            peer = next((peer for peer in self.peers if peer.hello.page == hello.page), None)
            if peer is None and connection.page:
                self._admit(Peer(hello, connection.page, open_streams=hello.streams))
            elif peer and data is not None and hello.stream:
                self._take_output(peer, hello.stream, data)
            elif peer and data is not None:
                self._take_events(peer, data)

    def wake(self) -> None:
        """Make `wait` return; safe from another thread or a signal handler."""
        self._arrivals.put(None)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._room.release()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(2)
