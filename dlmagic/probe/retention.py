"""Whether the loop keeps the batches that it is given."""

from __future__ import annotations

import weakref
from typing import Any

from dlmagic.probe import arrays, layout

_MAX_TRACKED = 32


class Retention:
    """Follows an even spread of the delivered batches by weak references, to tell how many are still alive."""

    def __init__(self) -> None:
        self.stride = 1
        self.most = self.batch_bytes = self.batch_tensors = 0
        self._tracked: list[tuple[int, weakref.ref[Any]]] = []

    def track(self, number: int, batch: Any) -> None:
        parts = [part for _, part in layout.flatten(batch) if arrays.is_array(part)]
        if not parts:
            self.stride = min(self.stride * 2, 1024)
            return
        sizes = [arrays.nbytes(part) for part in parts]
        self.batch_bytes, self.batch_tensors = max(self.batch_bytes, sum(sizes)), len(parts)
        self._tracked.append((number, weakref.ref(parts[sizes.index(max(sizes))])))
        if len(self._tracked) > _MAX_TRACKED:
            self.stride *= 2
            self._tracked = [entry for entry in self._tracked if entry[0] % self.stride == 0]

    def alive(self) -> int:
        # The newest may be alive only because the loop is using it.
        count = sum(reference() is not None for _, reference in self._tracked[:-1]) * self.stride
        self.most = max(self.most, count)
        return count
