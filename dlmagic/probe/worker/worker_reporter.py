"""What a worker reports beyond its fetches: its descriptors and its memory."""

from __future__ import annotations

import contextlib
import time

from dlmagic.introspect import descriptors, holdings, objects
from dlmagic.introspect.walk import Walk
from dlmagic.probe.checks.costs import CopyMeter
from dlmagic.probe.checks.gauges import Gauges
from dlmagic.probe.checks.snapshots import Snapshot
from dlmagic.probe.fetch.reporter import EpochChecks, Reporter
from dlmagic.record.faults import Failure
from dlmagic.system import proc
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation

_LARGE_CONTAINERS = 24 << 20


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
        self.channel.send(events.OpenDescriptors(listed, counts, proc.descriptor_limit()))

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
