"""Collections that stay small however long a run is."""

from __future__ import annotations

from dlmagic.record.timing import Gauge

MAX_SPANS = 48
MAX_GAUGES = 40


class HeadAndTail:
    """The start and the end of a text, and the count of what lay between."""

    def __init__(self, keep: int) -> None:
        self.keep = keep
        self.head = self.tail = ""
        self.dropped = 0

    def add(self, text: str) -> None:
        room = self.keep - len(self.head)
        self.head += text[:room]
        tail = self.tail + text[room:]
        self.tail = tail[-self.keep :]
        self.dropped += len(tail) - len(self.tail)

    def text(self, keep: int | None = None) -> str:
        """The text, with at most `keep` characters from each end."""
        keep = self.keep if keep is None else max(1, min(keep, self.keep))
        held = self.head + self.tail
        dropped = self.dropped + len(held) - 2 * keep
        if dropped <= 0:
            return held
        return f"{held[:keep]}\n[... {dropped:,} characters dropped ...]\n{held[-keep:]}"


def join_spans(spans: list[list[float]], limit: int = MAX_SPANS) -> list[list[float]]:
    """Join neighbours until `limit` are left. Short runs of spans go first, so long stalls stay distinct."""
    if len(spans) <= limit:
        return spans
    width = (spans[-1][1] - spans[0][0]) / limit or 1e-9
    while len(spans) > limit:
        joined: list[list[float]] = []
        for start, end, busy in spans:
            if joined and end - joined[-1][0] <= width:
                joined[-1] = [joined[-1][0], max(end, joined[-1][1]), round(joined[-1][2] + busy, 6)]
            else:
                joined.append([start, end, busy])
        spans, width = joined, abs(width) * 1.3
    return spans


def add_gauge(history: list[Gauge], gauge: Gauge) -> None:
    """Adds a reading, and thins the history to the first, the last and an even spread between them."""
    history.append(gauge)
    if len(history) > MAX_GAUGES:
        del history[min(range(1, len(history) - 1), key=lambda n: history[n + 1].time - history[n - 1].time)]
