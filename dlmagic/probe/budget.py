"""The time that optional checks may take."""

from __future__ import annotations

from time import perf_counter

SHARE = 0.01
FREE_SECONDS = 0.05


class Budget:
    """Some time is free; after that, checks get 1% of the time that passes. Use it as a context to be charged."""

    def __init__(self, free: float = FREE_SECONDS) -> None:
        self.spent = 0.0
        self._free = free
        self._began = self.entered = perf_counter()
        self._depth = 0

    def allows(self, reserve: float = 0.0) -> bool:
        """`reserve` is the part of the allowance to leave for checks that matter more."""
        return self.spent < (1 - reserve) * (self._free + SHARE * (perf_counter() - self._began))

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self.entered = perf_counter()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.spent += perf_counter() - self.entered
