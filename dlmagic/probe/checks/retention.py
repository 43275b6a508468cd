"""Whether the loop keeps the batches that it is given."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from dlmagic.introspect import arrays, layout

_MAX_TRACKED = 24


def _liveness_test(array: Any) -> Callable[[], bool] | None:
    """A test of whether the array's memory is alive, which a view or .numpy() also keeps. None for a mere view."""
    if not arrays.is_tensor(array):
        reference = weakref.ref(array)
        return (lambda: reference() is not None) if arrays.held_bytes(array) == arrays.nbytes(array) else None
    from torch.multiprocessing.reductions import StorageWeakRef

    storage = arrays.storage_of(array)
    if storage is None or storage.nbytes() > 2 * arrays.nbytes(array):
        return None
    memory = StorageWeakRef(storage)
    return lambda: not memory.expired()


class Retention:
    """Follows an even spread of the delivered batches by weak references, to tell how many are still alive."""

    def __init__(self) -> None:
        self.stride = 1
        self.most = self.batch_bytes = self.batch_tensors = 0
        self._tracked: list[tuple[int, Callable[[], bool]]] = []

    def track(self, number: int, batch: Any) -> None:
        parts = [part for _, part in layout.flatten(batch) if arrays.is_array(part)]
        is_alive = _liveness_test(max(parts, key=arrays.nbytes)) if parts else None
        if not is_alive:
            self.stride = min(self.stride * 2, 1024)
            return
        self.batch_bytes, self.batch_tensors = max(self.batch_bytes, sum(map(arrays.nbytes, parts))), len(parts)
        self._tracked.append((number, is_alive))
        if len(self._tracked) > _MAX_TRACKED:
            self.stride *= 2
            self._tracked = [entry for entry in self._tracked if entry[0] % self.stride == 0]

    def alive(self) -> int:
        # The two newest may be alive only because the loop is using them.
        count = sum(is_alive() for _, is_alive in self._tracked[:-2]) * self.stride
        self.most = max(self.most, count)
        return count
