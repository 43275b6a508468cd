"""The wire between a watched process and the supervisor: one JSON object a line.

faulthandler writes its dumps to the same descriptor, since it needs one that is already open. Lines
that are not events are therefore passed on as events of the kind "dump".
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from dlmagic.record import codec

Event = dict[str, Any]
_MARK = b"\x1e"  # starts an event even after a line that a signal cut short


@dataclass
class Invitation:
    """How a process joins a run, and as what."""

    address: str = ""
    token: str = ""
    began: float = 0.0  # time.monotonic() at the run's start
    outlives: bool = False  # workers may outlive the run, so they must be able to get their own streams back
    loader: int | None = None  # the rest is for workers
    worker: int | None = None
    crew: int = 0  # counts the times that this loader's workers were started
    epoch: int = 1
    num_workers: int = 0
    persistent: bool = False
    length: int | None = None
    distributed: bool = False
    cell_names: list[str] = field(default_factory=list)  # names that the code around the loop mentions


def encode(kind: str, **fields: Any) -> bytes:
    return _MARK + json.dumps({"kind": kind, **codec.encode(fields)}, separators=(",", ":")).encode() + b"\n"


class Decoder:
    """Turns bytes, however they were cut into chunks, into events."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Event]:
        self._pending.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._pending).split(b"\n")
        self._pending = [rest]
        return [event for line in lines for event in _parse(line)]


def _parse(line: bytes) -> list[Event]:
    text, *candidates = line.split(_MARK)
    events: list[Event] = [{"kind": "dump", "line": text[:2000].decode(errors="replace").rstrip()}] if text else []
    for candidate in candidates:
        try:
            event = json.loads(candidate)
        except (ValueError, RecursionError):
            continue  # its sender died or was interrupted in the middle of it
        if isinstance(event, dict) and isinstance(event.get("kind"), str):
            events.append(event)
    return events
