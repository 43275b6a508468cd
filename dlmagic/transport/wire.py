"""Events as bytes: one JSON object a line.

faulthandler writes its dumps to the same descriptor, since it needs one that is already open. Lines that are not
events are therefore passed on as `DumpLine`.
"""

from __future__ import annotations

import json

from dlmagic.record import codec
from dlmagic.record.model import internal_error
from dlmagic.system.patching import family
from dlmagic.transport.events import DumpLine, Event, Note

_MARK = b"\x1e"  # starts an event even after a line that a signal cut short
_KINDS: dict[str, type[Event]] = {cls.__name__: cls for cls in family(Event)}


def encode(event: Event) -> bytes:
    return _MARK + json.dumps([type(event).__name__, codec.encode(event)], separators=(",", ":")).encode() + b"\n"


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
    events: list[Event] = [DumpLine(text[:2000].decode(errors="replace").rstrip())] if text else []
    for candidate in candidates:
        try:
            kind, fields = json.loads(candidate)
            events.append(codec.decode(_KINDS[kind], fields))
        except codec.RecordError as error:
            events.append(Note(internal_error("The recording", error)))
        except (ValueError, TypeError, KeyError, RecursionError):
            continue  # its sender died or was interrupted in the middle of it
    return events
