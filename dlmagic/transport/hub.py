"""The supervisor's end of the connections, whether they are Unix sockets or Windows pipes."""

from __future__ import annotations

import hmac
import secrets
from dataclasses import dataclass, field
from typing import Protocol

from dlmagic.transport.events import Event, Hello
from dlmagic.transport.page import Page
from dlmagic.transport.wire import Decoder


@dataclass(eq=False)
class Peer:
    """The connection of one watched process."""

    hello: Hello
    page: Page
    connected: bool = True
    open_streams: int = 0
    decoder: Decoder = field(default_factory=Decoder)


class Sink(Protocol):
    def joined(self, peer: Peer) -> None: ...
    def event(self, peer: Peer, event: Event) -> None: ...
    def output(self, peer: Peer, fd: int, data: bytes) -> None: ...
    def left(self, peer: Peer) -> None: ...


class Hub:
    """Admits the processes that have the run's token, and passes on what they send. Empty data ends a stream."""

    def __init__(self, sink: Sink) -> None:
        self.token = secrets.token_hex(16)
        self.peers: list[Peer] = []
        self._sink = sink

    def _is_invited(self, hello: Hello) -> bool:
        return hmac.compare_digest(ascii(hello.token), ascii(self.token))

    def _admit(self, peer: Peer) -> None:
        self.peers.append(peer)
        self._sink.joined(peer)

    def _take_events(self, peer: Peer, data: bytes) -> None:
        for event in peer.decoder.feed(data or b"\n"):
            self._sink.event(peer, event)
        if not data:
            peer.connected = False
            self._sink.left(peer)
            self._forget_if_gone(peer)

    def _take_output(self, peer: Peer, number: int, data: bytes) -> None:
        self._sink.output(peer, number, data)
        if not data:
            peer.open_streams -= 1
            self._forget_if_gone(peer)

    def _forget_if_gone(self, peer: Peer) -> None:
        if not peer.connected and not peer.open_streams:
            self.peers.remove(peer)
