"""Refreshes a part of the panel less often the more it costs, so that large runs do not load the kernel."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

LONGEST_PAUSE = 15.0  # seconds


class Allowance(NamedTuple):
    every: float  # seconds between refreshes that are cheap
    core_share: float


class Chore:
    def __init__(
        self,
        work: Callable[[], object],
        allowance: Allowance,
        processor_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self._work, self._allowance, self._processor_time = work, allowance, processor_time
        self._due = float("-inf")
        self._last_cost = 0.0

    def tick(self, now: float, force: bool = False) -> None:
        if now < self._due and not force:
            return
        started = self._processor_time()
        self._work()
        cost = self._processor_time() - started
        # The lesser of two, because compiling a template or making widgets happens once and must not cause a pause.
        pause = min(cost, self._last_cost) / self._allowance.core_share
        self._due = now + min(max(pause, self._allowance.every), LONGEST_PAUSE)
        self._last_cost = cost
