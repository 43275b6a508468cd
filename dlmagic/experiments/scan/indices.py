"""A set of indices kept as ranges, so that a million alike cost a few bytes."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator


class Indices:
    """Each index is added once, in any order."""

    def __init__(self, indices: Iterable[int] = ()) -> None:
        self._ends = array("q")  # start, stop, start, stop...
        self._count = 0
        self.add(indices)

    def add(self, indices: Iterable[int]) -> None:
        ends = self._ends
        for index in indices:
            self._count += 1
            if ends and ends[-1] == index:
                ends[-1] += 1
            else:
                ends.extend((index, index + 1))

    def merge(self, other: Indices) -> None:
        self._ends += other._ends
        self._count += other._count

    @property
    def first(self) -> int:
        return min(self._ends[::2])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        """In ascending order."""
        for start, stop in sorted(zip(self._ends[::2], self._ends[1::2], strict=True)):
            yield from range(start, stop)
