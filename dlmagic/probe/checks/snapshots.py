"""Generator states from shortly before a failure, so that it can be replayed."""

from __future__ import annotations

import base64
import contextlib
import math
import pickle
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from dlmagic.introspect import generators
from dlmagic.introspect.walk import Walk
from dlmagic.probe.checks.base import Batch, EpochCheck, EpochContext, Skimmed
from dlmagic.transport import events

ANY_SEED = 2**62 + 1  # for a worker whose own is not known; as large as torch's, since some code fails on that
_MAX_BATCHES = 1024
_SECONDS_BETWEEN = 0.5  # a replay fetches again what came after the snapshot
_SECONDS_WHERE_THE_LOOP_DRAWS = 0.02  # for each snapshot of about 0.2 ms
_LOOP_WORKS = 0.0005
_EARLY_BATCHES = 128


@dataclass
class Snapshot:
    """Restoring `states` and fetching `batches` in turn ends in the failure. It is never part of a record."""

    states: dict[str, Any] = field(default_factory=dict)  # by path, as generators.set_state takes them
    batches: list[Any] = field(default_factory=list)  # as the sampler gave them; a stream's go back to its start
    skipped: int = 0  # a stream's batches that are not listed, which are like the first
    worker: int | None = None
    num_workers: int = 0
    seed: int | None = None

    def in_samples(self, is_batched: bool) -> Snapshot:
        """A copy with every batch a list of indices."""
        listed = [list(batch) if is_batched and batch is not None else [batch] for batch in self.batches]
        return replace(self, batches=listed)


class Snapshots(EpochCheck):
    """Keeps a recent `Snapshot` of one fetcher's generators."""

    def __init__(self, epoch: EpochContext, walk: Walk) -> None:
        self._left_at = math.inf  # when the last fetch ended, where the loop shares this process's generators
        self._taken_at = -math.inf
        self._latest = Snapshot()
        self.checkpoint(epoch, walk, final=False)
        if epoch.stream:  # else the first fetch takes one
            self._take()

    def checkpoint(self, epoch: EpochContext, walk: Walk, final: bool) -> None:
        self._held = {node.path: node.value for node in generators.held_generators(walk)}

    def _take(self) -> None:
        sources = {**generators.global_generators(), **self._held}
        self._latest = Snapshot({path: generators.get_state(generator) for path, generator in sources.items()})

    def before_fetch(self, batch: Batch) -> None:
        latest, stream, now = self._latest, batch.epoch.stream, perf_counter()
        if stream and latest.batches:
            latest.skipped += 1
            return
        work, lasts = now - self._left_at, _SECONDS_BETWEEN
        if work > _LOOP_WORKS:
            epoch = batch.epoch
            # Only a snapshot of the very batch that fails is of use here, and a fast loop cannot afford one for each.
            is_worthwhile = work > _SECONDS_WHERE_THE_LOOP_DRAWS and (epoch.share.draws or not epoch.detailed)
            if is_worthwhile or (epoch.batches < _EARLY_BATCHES and epoch.number <= 2):
                lasts = _SECONDS_WHERE_THE_LOOP_DRAWS
        self.allows_skimming = lasts == _SECONDS_BETWEEN
        if not stream and (now - self._taken_at > lasts or len(latest.batches) >= _MAX_BATCHES):
            with batch.epoch.budget.essential():
                self._take()
            self._taken_at = now + lasts * len(self._held) / 3
        self._latest.batches.append(batch.wanted)

    def after_skim(self, batches: Skimmed) -> None:
        self._latest.batches += batches.indices
        if self._left_at < math.inf:
            self._left_at = batches.ends[-1]

    def after_fetch(self, batch: Batch) -> None:
        if batch.was_skimmed:
            self._latest.batches.append(batch.wanted)
        if batch.epoch.share.worker is None:
            self._left_at = batch.end
        if batch.failed:  # the next fetch gets a new snapshot, so that its replay does not meet this failure
            self._taken_at = -math.inf

    def on_failure(self, batch: Batch, event: events.Failed) -> None:
        snapshot, share = self._latest, batch.epoch.share
        snapshot.worker, snapshot.num_workers = share.worker, batch.epoch.invitation.num_workers
        snapshot.seed = int(share.seed) if share.seed else None
        with contextlib.suppress(Exception):  # an index of the user's own type may not pickle
            event.snapshot = base64.b64encode(pickle.dumps(snapshot)).decode()
