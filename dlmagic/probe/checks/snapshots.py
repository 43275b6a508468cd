"""Generator states from shortly before a failure, so that it can be replayed."""

from __future__ import annotations

import base64
import math
import pickle
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from dlmagic.introspect import generators
from dlmagic.introspect.walk import Walk
from dlmagic.probe.budget import Budget

_MAX_BATCHES = 128
_SECONDS_BETWEEN = 0.5  # a replay fetches again what came after the snapshot
_SECONDS_WHERE_THE_LOOP_DRAWS = 0.02  # for each snapshot of about 0.2 ms
_LOOP_WORKS = 0.0005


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
    """Keeps a recent `Snapshot` of one fetcher's generators."""

    def __init__(self, walk: Walk, stream: bool) -> None:
        self._stream = stream
        self.left_at = math.inf  # when the last fetch ended, where the loop shares this process's generators
        self.find_generators(walk)
        self._take()
        self.expire()

    def find_generators(self, walk: Walk) -> None:
        self._held = {node.path: node.value for node in generators.held_generators(walk)}

    def expire(self) -> None:
        """Give the next fetch a new snapshot, so that a replay does not meet an earlier failure."""
        self._taken_at = -math.inf

    def _take(self) -> None:
        sources = {**generators.global_generators(), **self._held}
        self.latest = Snapshot({path: generators.get_state(generator) for path, generator in sources.items()})

    def before_fetch(self, indices: Any, budget: Budget) -> None:
        latest, now = self.latest, perf_counter()
        if self._stream and latest.batches:
            latest.skipped += 1
            return
        lasts = _SECONDS_WHERE_THE_LOOP_DRAWS if now - self.left_at > _LOOP_WORKS else _SECONDS_BETWEEN
        if not self._stream and (now - self._taken_at > lasts or len(latest.batches) >= _MAX_BATCHES):
            with budget.essential():
                self._take()
            self._taken_at = now + lasts * len(self._held) / 3
        self.latest.batches.append(indices)
