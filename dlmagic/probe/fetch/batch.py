"""One fetch in progress."""

from __future__ import annotations

from typing import Any


class Batch:
    def __init__(self, wanted: Any, auto_collation: bool, position: int | None) -> None:
        self.wanted = wanted
        self.auto_collation = auto_collation
        self.position = position  # in the stream
        # Indices that come in some other iterable are listed as they are fetched.
        listed = wanted if type(wanted) in (list, tuple, range) else []
        self.indices: Any = listed if auto_collation else [wanted]
        self.marks: list[float] = []
        self.end = 0.0
        self.samples: Any = None
        self.collated: list[Any] = []  # the samples, as they were before collate_fn could reorder them
        self.returned: list[tuple[Any, list[int | None]]] = []
        self.one_by_one = self.ended = False
        self.close_look = False  # it may hold one of the epoch's first samples, each of which is looked at
        self.checked = False  # the budget allowed checks of its content when it began

    @property
    def count(self) -> int:
        """Samples fetched so far."""
        if self.one_by_one:
            return len(self.marks) - 1
        return len(self.collated) or len(self.indices) if len(self.marks) > 1 else 0

    def index_at(self, position: int) -> Any:
        if self.position is not None:
            return self.position + position
        return self.indices[min(position, len(self.indices) - 1)] if self.indices else "?"
