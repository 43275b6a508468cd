"""Spends a fixed share of a core on refreshing the panel, however many workers and loaders there are."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

CORE_SHARE = 0.005
_MOST_SAVED = 1.0  # seconds' worth of that share
_MOST_OWED = 5.0  # so that one costly refresh cannot freeze the panel


@dataclass
class Chore:
    work: Callable[[], object]
    every: float  # seconds, when there is time to spare
    urgent: bool = False  # done at once when there is news
    done_at: float = float("-inf")


class Pacer:
    def __init__(
        self,
        chores: list[Chore],
        clock: Callable[[], float] = time.monotonic,
        processor_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self._chores, self._clock, self._processor_time = chores, clock, processor_time
        self._credit = 0.0
        self._last = clock()

    def tick(self, news: bool) -> None:
        """Do the most overdue chores that there is credit for."""
        now = self._clock()
        self._credit = min(self._credit + (now - self._last) * CORE_SHARE, _MOST_SAVED * CORE_SHARE)
        self._last = now
        for chore in sorted(self._chores, key=lambda chore: (chore.done_at - now) / chore.every):
            if (news and chore.urgent) or (self._credit > 0 and now - chore.done_at >= chore.every):
                started = self._processor_time()
                chore.work()
                chore.done_at = now
                self._credit = max(self._credit - (self._processor_time() - started), -_MOST_OWED * CORE_SHARE)
