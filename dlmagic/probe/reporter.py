"""What one process has learned about one loader's fetches, and the sending of it."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from dlmagic.probe import descriptors, holdings, objects, postmortem, system
from dlmagic.probe.budget import FREE_SECONDS, Budget
from dlmagic.probe.channel import Channel
from dlmagic.probe.content import ContentChecks
from dlmagic.probe.costs import CopyMeter, CostMeter
from dlmagic.probe.gauges import Gauges
from dlmagic.probe.rows import RowWatch
from dlmagic.probe.sharing import Sharing
from dlmagic.probe.shield import Shield
from dlmagic.probe.snapshots import Snapshot
from dlmagic.probe.walk import Walk
from dlmagic.record import page
from dlmagic.record.events import Invitation
from dlmagic.record.faults import Failure
from dlmagic.record.samples import Origin
from dlmagic.record.state import Share

_FREE_FAILURES = 8
_LARGE_CONTAINERS = 24 << 20


class EpochChecks(Protocol):
    epoch: int
    share: Share

    def checkpoint(self, final: bool = False) -> None: ...
    def walk(self) -> Walk: ...
    def locate(self, index: Any) -> Origin: ...


class Reporter:
    """Serves a loader that fetches in the loop's own process. `WorkerReporter` adds a worker's duties."""

    def __init__(self, channel: Channel, invitation: Invitation, free: float = FREE_SECONDS) -> None:
        self.channel = channel
        self.page = channel.page
        self.invitation = invitation
        self.worker = invitation.worker
        self.shield = Shield(channel)
        self.lock = threading.RLock()  # between the fetching thread and the pulse
        self.budget = Budget(free)
        self.content = ContentChecks()
        self.costs = CostMeter(invitation)
        self.rows = RowWatch()
        self.sharing: Sharing | None = None
        self.inherited_generators: dict[str, str] = {}
        self.seed = ""
        self.persistent = False
        self.fetching: int | None = None  # the thread
        self.fetches = 0
        self.failures = 0
        self.failed_fetch = self.described_fetch = -1  # values of `fetches`
        self.unsent = False
        self._checks: Callable[[], EpochChecks | None] = lambda: None
        self._share: tuple[int, Share] | None = None
        self._reported_spending = 0.0

    @property
    def checks(self) -> EpochChecks | None:
        return self._checks()

    def begin_epoch(self, checks: EpochChecks, walk: Walk) -> None:
        self._checks, self._share = weakref.ref(checks), (checks.epoch, checks.share)

    def end_epoch(self) -> None:
        with self.shield, self.lock:
            if checks := self.checks:
                with self.budget:
                    checks.checkpoint(final=True)
            self.flush()

    def before_fetch(self) -> None:
        self.fetches += 1
        self.page.slots[page.WAITING_FOR] = self.invitation.loader or 0

    def count(self, samples: int) -> None:
        self.unsent = True

    def after_fetch(self, now: float, urgent: bool) -> None:
        pass

    def checkpoint(self, walk: Walk, thorough: bool) -> None:
        pass

    def survey(self, walk: Walk | None) -> None:
        pass

    def descriptors_are_old(self) -> bool:
        return False

    def wants_failure(self) -> bool:
        """A loop that skips thousands of bad samples must not pay for a description of each."""
        return self.failures < _FREE_FAILURES or self.budget.allows()

    def fail(self, failure: Failure, error: BaseException, snapshot: Snapshot | None = None) -> None:
        self.failures += 1
        if snapshot:
            snapshot.worker, snapshot.num_workers = self.worker, self.invitation.num_workers
            snapshot.seed = int(self.seed) if self.seed else None
        self.flush()
        self.channel.send(
            "failure",
            loader=self.invitation.loader,
            worker=self.worker,
            serial=self.failures,
            failure=failure,
            exception=postmortem.pack(error),
            snapshot=snapshot.dumps() if snapshot else "",
        )

    def flush(self) -> None:
        with self.lock, self.budget:
            self.unsent = False
            cost, spans = self.costs.take()
            cost.probe_seconds = self.budget.spent - self._reported_spending
            self._reported_spending = self.budget.spent
            epoch, share = self._share or (0, None)
            facts = {"epoch": epoch, "share": share, "content": self.content.take(), "cost": cost, "spans": spans}
            self.channel.send("fetched", loader=self.invitation.loader, worker=self.worker, **facts)


class WorkerReporter(Reporter):
    def __init__(self, channel: Channel, invitation: Invitation, free: float) -> None:
        super().__init__(channel, invitation, free)
        self.persistent = invitation.persistent
        self.copies: CopyMeter | None = None
        self._samples = 0
        self._surveyed_at = time.monotonic()
        self._gauges = Gauges(channel, invitation.began)
        self._large_containers = False
        self._moved = False

    def begin_epoch(self, checks: EpochChecks, walk: Walk) -> None:
        first = self._share is None
        super().begin_epoch(checks, walk)
        self._checks = lambda: checks  # torch's loop drops the fetcher before the last checkpoint
        if first:
            self._large_containers = (
                sum(holding.bytes for holding, _ in holdings.find(walk) if holding.kind == "objects")
                > _LARGE_CONTAINERS
            )
            self._gauge()

    def before_fetch(self) -> None:
        self.fetches += 1
        if self.sharing:
            self.sharing.before_fetch()

    def count(self, samples: int) -> None:
        self.unsent = True
        self._samples += samples
        self.page.slots[page.SAMPLES] += samples
        self._moved = bool(self.sharing and self.sharing.after_fetch())

    def after_fetch(self, now: float, urgent: bool) -> None:
        objects.release_snapshots()
        if self._gauges.are_due(self.fetches, now):
            self._gauge()
        if self._moved and not urgent and (checks := self.checks):
            self.survey(checks.walk())  # at once: a worker that reads garbage may crash on it
        if urgent:
            self.flush()

    def checkpoint(self, walk: Walk, thorough: bool) -> None:
        self.costs.measure_contention()
        if thorough:
            self.survey(walk)
            self._gauge(always=True)

    def descriptors_are_old(self) -> bool:
        return time.monotonic() - self._surveyed_at > 3

    def survey(self, walk: Walk | None) -> None:
        self._surveyed_at = time.monotonic()
        listed, counts = descriptors.survey(walk)
        if self.sharing:
            self.sharing.annotate(listed)
        self.channel.send("process", fds=listed, fd_counts=counts, fd_limit=system.descriptor_limit())

    def fail(self, failure: Failure, error: BaseException, snapshot: Snapshot | None = None) -> None:
        with contextlib.suppress(MemoryError):
            self._gauge(always=True)
        super().fail(failure, error, snapshot)

    def _gauge(self, always: bool = False) -> None:
        with self.budget:
            gauge = self._gauges.read(self._samples)
            if self.copies and self._large_containers and gauge.memory and (always or self.budget.allows()):
                gauge.copied = self.copies.measure(gauge.memory)
            self._gauges.offer(gauge, always)
