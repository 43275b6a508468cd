"""Generator states from shortly before a failure, so that it can be replayed."""

from __future__ import annotations

import base64
import pickle
from dataclasses import dataclass, field
from typing import Any

from dlmagic.probe import generators

_MAX_BATCHES = 64
_SECONDS_BETWEEN = 0.02  # of fetching, for each snapshot of about 0.1 ms


@dataclass
class Snapshot:
    """Restoring `states` and fetching `batches` in turn ends in the failure. It is never part of a record."""

    states: dict[str, Any] = field(default_factory=dict)  # by path, as generators.set_state takes them
    batches: list[Any] = field(default_factory=list)  # as the sampler gave them; a stream's go back to its start
    skipped: int = 0  # a stream's batches that are not listed, which are like the first
    worker: int | None = None
    num_workers: int = 0
    seed: int | None = None

    def dumps(self) -> str:
        try:
            return base64.b64encode(pickle.dumps(self)).decode()
        except Exception:  # an index of the user's own type
            return ""


class Snapshots:
    def __init__(self, held: dict[str, Any], stream: bool) -> None:
        self.latest = Snapshot()
        self.held = held
        self._stream = stream
        self._due = 0.0
        self._take()

    def _take(self) -> None:
        sources = {**generators.global_generators(), **self.held}
        self.latest = Snapshot({path: generators.get_state(generator) for path, generator in sources.items()})

    def before_fetch(self, indices: Any, now: float) -> None:
        latest = self.latest
        if self._stream and latest.batches:
            latest.skipped += 1
            return
        if not self._stream and (now > self._due or len(latest.batches) >= _MAX_BATCHES):
            self._take()
            self._due = now + _SECONDS_BETWEEN * (1 + len(self.held) / 3)
        self.latest.batches.append(indices)
