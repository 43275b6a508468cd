"""When a process reads its memory and descriptors, and which readings are worth sending."""

from __future__ import annotations

import time

from dlmagic.record.timing import Gauge
from dlmagic.system import proc
from dlmagic.transport import events
from dlmagic.transport.channel import Channel

_LEAST_SECONDS = 0.04
_NOTABLE_BYTES = 2 << 20
_NOTABLE_DESCRIPTORS = 8


class Gauges:
    def __init__(self, channel: Channel, run_began: float) -> None:
        self._channel, self._run_began = channel, run_began
        self._began = self._due = time.perf_counter()
        self._sent: Gauge | None = None
        self._held: Gauge | None = None

    def are_due(self, batches: int, now: float) -> bool:
        """Ever more rarely, by the clock and by the count, so that both short and long runs have a curve."""
        return now > self._due or batches & (batches - 1) == 0

    def read(self, done: int) -> Gauge:
        now = time.perf_counter()
        self._due = now + max(_LEAST_SECONDS, (now - self._began) / 8)
        elapsed = round(time.monotonic() - self._run_began, 3)
        return Gauge(elapsed, done, proc.anonymous_memory(), proc.count_descriptors())

    def offer(self, gauge: Gauge, always: bool = False) -> None:
        """Of a flat stretch only the ends are sent. Without its last reading, a step would look like a slope."""
        if self._sent and not always and _alike(self._sent, gauge):
            self._held = gauge
        else:
            self._send([self._held, gauge] if self._held else [gauge])

    def flush(self) -> None:
        if self._held:
            self._send([self._held])

    def _send(self, readings: list[Gauge]) -> None:
        self._sent, self._held = readings[-1], None
        self._channel.send(events.GaugesRead(readings, proc.descriptor_limit()))


def _alike(old: Gauge, new: Gauge) -> bool:
    sizes = ((old.memory, new.memory), (old.retained, new.retained))
    return (
        new.time - old.time < max(1.0, old.time / 4)
        and new.copied is None
        and abs((new.fds or 0) - (old.fds or 0)) < _NOTABLE_DESCRIPTORS
        and all(abs((a or 0) - (b or 0)) < _NOTABLE_BYTES for a, b in sizes)
    )
