"""What one process has learned about one loader's fetches, and the sending of it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from dlmagic.introspect.walk import Walk
from dlmagic.probe import postmortem
from dlmagic.probe.budget import FREE_SECONDS, Budget
from dlmagic.probe.checks.content import ContentChecks
from dlmagic.probe.checks.costs import CostMeter
from dlmagic.probe.checks.rows import RowWatch
from dlmagic.probe.checks.sharing import Sharing
from dlmagic.probe.checks.snapshots import Snapshot
from dlmagic.probe.shield import Shield
from dlmagic.record.faults import Failure
from dlmagic.record.samples import Origin
from dlmagic.record.state import Share
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation

_FREE_FAILURES = 8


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
        self.page.slots[page.WAITING_FOR] = self.invitation.loader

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
