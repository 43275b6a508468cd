"""Gathers what one process learns about one loader's fetches, over all epochs, and sends it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable

from dlmagic.introspect.walk import Walk
from dlmagic.probe import postmortem
from dlmagic.probe.budget import Budget
from dlmagic.probe.checks.content import ContentChecks
from dlmagic.probe.checks.costs import CostMeter
from dlmagic.probe.checks.resources import WorkerResources
from dlmagic.probe.checks.row_mutation import RowWatch
from dlmagic.probe.checks.snapshots import Snapshot
from dlmagic.probe.error_guard import ErrorGuard
from dlmagic.probe.fetch.dataset_watch import DatasetWatch
from dlmagic.record.faults import Failure
from dlmagic.record.state import Share
from dlmagic.transport import events
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation

_FREE_FAILURES = 8


class FetchReporter:
    def __init__(self, channel: Channel, invitation: Invitation, resources: WorkerResources | None = None) -> None:
        self.channel, self.page = channel, channel.page
        self.invitation, self.worker = invitation, invitation.worker
        self.resources = resources  # None in the loop's process
        self.guard = ErrorGuard(channel)
        self.lock = threading.RLock()  # between the fetching thread and the monitor thread
        self.budget = resources.budget if resources else Budget()
        self.content = ContentChecks()
        self.costs = CostMeter(invitation)
        self.rows = RowWatch()
        self.inherited_generators: dict[str, str] = {}  # digests of their states when the worker began, by path
        self.seed = ""
        self.fetching: int | None = None  # the thread that is in a fetch
        self.fetches = self.failures = 0
        self.failed_fetch = self.described_fetch = -1  # values of `fetches`
        self.unsent = False
        self.dataset: Callable[[], DatasetWatch | None] = lambda: None  # that of the latest epoch, while it lives
        self._share: tuple[int, Share] | None = None
        self._reported_spending = 0.0

    def begin_epoch(self, dataset: DatasetWatch) -> None:
        walk, first = dataset.start(self.invitation, self.inherited_generators), self._share is None
        # A worker holds on to it, because torch's loop drops the fetcher before the last checkpoint.
        self.dataset = (lambda: dataset) if self.resources else weakref.ref(dataset)
        self._share = dataset.epoch, dataset.share
        if self.resources and first:
            self.resources.start(walk)

    def checkpoint(self, dataset: DatasetWatch, first: bool = False, final: bool = False) -> None:
        """Compare the dataset with how the epoch began, and measure a worker. The caller holds the lock."""
        if (walk := dataset.compare(self.rows, final)) and self.resources:
            self.costs.measure_contention()
            self.resources.checkpoint(walk, always=first or final)

    def end_epoch(self) -> None:
        with self.guard, self.lock:
            if dataset := self.dataset():
                with self.budget:
                    self.checkpoint(dataset, final=True)
            self.flush()

    def wants_failure(self) -> bool:
        """Whether to describe another failure. A loop that skips thousands of bad samples must not pay for each."""
        return self.failures < _FREE_FAILURES or self.budget.allows()

    def send_failure(
        self, failure: Failure, error: BaseException, walk: Walk | None = None, snapshot: Snapshot | None = None
    ) -> None:
        if self.resources:
            self.resources.send_descriptors(walk)
            with contextlib.suppress(MemoryError):
                self.resources.measure(always=True)
        self.failures += 1
        if snapshot:
            snapshot.worker, snapshot.num_workers = self.worker, self.invitation.num_workers
            snapshot.seed = int(self.seed) if self.seed else None
        self.flush()
        packed, state = postmortem.pack(error), snapshot.dumps() if snapshot else ""
        self.channel.send(events.Failed(self.invitation.loader, failure, self.worker, self.failures, packed, state))

    def flush(self) -> None:
        with self.lock, self.budget:
            self.unsent = False
            cost, spans = self.costs.take()
            cost.probe_seconds = self.budget.spent - self._reported_spending
            self._reported_spending = self.budget.spent
            epoch, share = self._share or (0, None)
            content = self.content.take()
            self.channel.send(events.Fetched(self.invitation.loader, self.worker, epoch, share, content, cost, spans))
