"""Decides which checks each batch of one epoch gets, and runs them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dlmagic.introspect import frames, layout, origins
from dlmagic.probe import postmortem
from dlmagic.probe.checks import content, random_draws
from dlmagic.probe.checks.fingerprints import Fingerprints
from dlmagic.probe.fetch.dataset_watch import DatasetWatch
from dlmagic.probe.fetch.reporter import FetchReporter
from dlmagic.record.faults import Stall
from dlmagic.record.samples import Origin
from dlmagic.transport import events, page

_INSPECTED_SAMPLES = 8
_FULLY_COMPARED = 2048
_ORDER_LENGTH = 32
_FINGERPRINTED_WORKERS = 4
_PICTURED_LOADERS = 8


class Batch:
    """One fetch in progress."""

    def __init__(self, dataset: DatasetWatch, wanted: Any, auto_collation: bool, position: int | None) -> None:
        self.dataset = dataset
        self.wanted = wanted  # as the sampler gave it
        self.auto_collation = auto_collation
        self.position = position  # in the stream
        # Indices that come in some other iterable are listed as they are fetched.
        listed = wanted if type(wanted) in (list, tuple, range) else []
        self.indices: Any = listed if auto_collation else [wanted]
        self.marks: list[float] = []  # the time at the start, and after each sample
        self.end = 0.0
        self.collated: list[Any] = []  # the samples, as they were before collate_fn could reorder them
        self.returned: list[tuple[Any, list[int | None]]] = []  # samples, with the digests of their parts
        self.one_by_one = self.ended = False
        self.inspected = False  # it may hold one of the epoch's first samples, each of which is looked at
        self.checked = False  # the budget allowed checks of its content when it began

    @property
    def count(self) -> int:
        """Samples fetched so far."""
        if self.one_by_one:
            return len(self.marks) - 1
        return len(self.collated) or len(self.indices) if len(self.marks) > 1 else 0

    def locate(self, n: int) -> Origin:
        """Where the batch's nth sample comes from."""
        if self.position is not None:
            return self.dataset.locate(self.position + n)
        return self.dataset.locate(self.indices[min(n, len(self.indices) - 1)] if self.indices else "?")


class BatchChecks:
    def __init__(self, reporter: FetchReporter, dataset: DatasetWatch) -> None:
        self.reporter, self._dataset = reporter, dataset
        self._share, self._stream = dataset.share, dataset.stream
        self._shared = reporter.resources.shared if reporter.resources else None
        self._batches = self._next_checkpoint = 0
        self._uninspected = _INSPECTED_SAMPLES if dataset.detailed else 0
        self._checked_at = 0.0
        self._fingerprints = Fingerprints(dataset.share, _fingerprints_wanted(reporter.worker, dataset))
        with self._essential():
            reporter.begin_epoch(dataset)
        self._snapshots = dataset.snapshots

    @contextmanager
    def _essential(self) -> Iterator[None]:
        """For a check that is made whatever the budget."""
        with self.reporter.guard, self.reporter.lock, self.reporter.budget.essential():
            yield

    def before_fetch(self, fetcher: Any, batch: Batch) -> None:
        reporter, dataset = self.reporter, self._dataset
        dataset.roots = {"dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn}  # it is about to get stand-ins
        with reporter.guard:
            reporter.fetches += 1
            if self._shared:
                self._shared.before_fetch()
            elif not reporter.resources:
                reporter.page.slots[page.WAITING_FOR] = reporter.invitation.loader
            batch.inspected = self._uninspected > 0
            batch.checked = not self._batches or reporter.budget.allows()
            if self._snapshots:
                self._snapshots.before_fetch(batch.wanted, reporter.budget)
            if not self._stream and batch.indices and reporter.rows.wants(batch.indices):
                with self._essential():
                    length = reporter.invitation.length
                    reporter.rows.before_fetch(dataset.walk(), fetcher.dataset, batch.indices, length)
        if self._batches < 2 and dataset.detailed and self._shared:
            self._shared.start_tracing()

    def after_sample(self, batch: Batch, sample: Any) -> None:
        if not self._uninspected:
            return
        self._uninspected -= 1
        dataset = self._dataset
        with self._essential():
            if _INSPECTED_SAMPLES - self._uninspected < random_draws.FIRST_STATES and dataset.draws:
                dataset.draws.observe(dataset.walk())
            if batch.one_by_one and batch.auto_collation and dataset.epoch == 1:
                batch.returned.append((sample, [layout.digest(part) for _, part in layout.flatten(sample)]))

    def before_collate(self, batch: Batch, samples: Any) -> None:
        """Check the samples, while collate_fn has not yet sorted or emptied them."""
        reporter = self.reporter
        if type(samples) not in (list, tuple):  # __getitems__ returned a batch of its own making
            return
        samples = batch.collated = list(samples)
        if batch.inspected and not batch.one_by_one and samples:
            self.after_sample(batch, samples[0])
        if len(batch.returned) > 1:
            with self._essential():
                reporter.content.look_for_aliases(batch.returned, len(samples), self._dataset.walk)
        if not (batch.checked or reporter.invitation.distributed):
            return
        with reporter.guard, reporter.lock, reporter.budget:
            if self._fingerprints.wanted and (reporter.budget.allows(reserve=0.3) or not self._share.prints):
                self._fingerprints.add(samples if reporter.budget.allows(reserve=0.6) else samples[:16])
            if reporter.invitation.distributed and self._dataset.epoch == 1:
                self._sketch(batch)
            if samples and reporter.budget.allows():
                thorough = reporter.content.compared < _FULLY_COMPARED and reporter.budget.allows(reserve=0.6)
                positions = range(len(samples)) if thorough else [self._batches * 7 % len(samples)]
                reporter.content.compare(samples, positions, batch.locate)

    def _sketch(self, batch: Batch) -> None:
        if not self._stream:
            hashes = self._fingerprints.sketch([origins.plain_index(index) for index in batch.indices])
            self._fingerprints.digest_sketched(hashes, batch.collated, batch.locate)
        elif self.reporter.budget.allows():
            digests = map(layout.digest_whole, batch.collated)
            self._fingerprints.sketch([digest for digest in digests if digest is not None])

    def after_fetch(self, batch: Batch, result: Any) -> None:
        reporter, first = self.reporter, not self._batches
        with reporter.guard, reporter.lock:
            self._count(batch)
            reporter.rows.after_fetch()
            if batch.checked:
                with reporter.budget.essential() if first else reporter.budget:
                    self._check_result(batch, result, first)
            if reporter.resources:
                # The first batch's checkpoint has just listed the descriptors.
                reporter.resources.after_fetch(reporter.fetches, batch.end, None if first else self._dataset.walk)
                if first:
                    reporter.flush()

    def _check_result(self, batch: Batch, result: Any, first: bool) -> None:
        reporter = self.reporter
        due = self._batches >= self._next_checkpoint or batch.end > self._checked_at + 3
        if due and (self._dataset.detailed or reporter.budget.allows(reserve=0.2)):
            self._next_checkpoint, self._checked_at = 2 * self._batches, batch.end
            reporter.checkpoint(self._dataset, first)
        describe = first and self._dataset.epoch == 1
        pictures = describe and not reporter.worker and reporter.invitation.loader < _PICTURED_LOADERS
        reporter.content.scan(result, batch.collated or [result], batch.locate, describe, pictures)

    def after_error(self, batch: Batch, error: BaseException) -> None:
        reporter = self.reporter
        with self._essential():
            collating = reporter.page.slots[page.PHASE] == page.COLLATE
            ran_out = self._stream and isinstance(error, StopIteration) and not collating
            self._count(batch)
            reporter.rows.abandon()
            reporter.failed_fetch = reporter.fetches
            if isinstance(error, KeyboardInterrupt):
                stall = Stall(round(batch.end - batch.marks[-1], 2), frames.describe_error(error).frames, "fetch")
                reporter.channel.send(events.Stalled(stall))
            elif not ran_out and reporter.wants_failure():
                reporter.described_fetch = reporter.fetches
                self._send_failure(batch, error, collating)
            if reporter.resources:
                reporter.resources.after_fetch(reporter.fetches, batch.end, self._dataset.walk)
            if self._snapshots:
                self._snapshots.expire()

    def _send_failure(self, batch: Batch, error: BaseException, collating: bool) -> None:
        walk = self._dataset.walk()
        failure = postmortem.describe("collate" if collating else "fetch", error, walk)
        failure.epoch = self._dataset.epoch
        if not self._stream:
            failure.batch = [origins.plain_index(index) for index in batch.indices[:64]]
        if collating:
            failure.fields = content.compare_batch(batch.collated, batch.locate)
        elif batch.one_by_one or len(batch.indices) == 1:
            failure.sample = batch.locate(batch.count)
        self.reporter.send_failure(failure, error, walk, self._snapshots.latest if self._snapshots else None)

    def _count(self, batch: Batch) -> None:
        """Add the batch to the counts and timings, whether or not it failed."""
        reporter, share = self.reporter, self._share
        if self._shared:
            self._shared.after_fetch()
        count = batch.count
        self._batches += 1
        share.samples += count
        share.ended |= batch.ended
        reporter.unsent = True
        if reporter.resources:
            reporter.page.slots[page.SAMPLES] += count
        if len(share.order) < _ORDER_LENGTH and not self._stream:
            wanted = batch.indices if batch.auto_collation or type(batch.wanted) is not list else batch.wanted
            share.order += [origins.plain_index(index) for index in wanted[: _ORDER_LENGTH - len(share.order)]]
        indices = range(batch.position, batch.position + count) if batch.position is not None else batch.indices
        if self._snapshots and reporter.worker is None:
            self._snapshots.left_at = batch.end
        reporter.costs.add_batch(batch.marks, batch.end, count, indices, batch.locate)


def _fingerprints_wanted(worker: int | None, dataset: DatasetWatch) -> int:
    """How many of the epoch's first samples to fingerprint."""
    if (worker or 0) >= _FINGERPRINTED_WORKERS or (worker is None and not dataset.stream):
        return 0
    if dataset.epoch == 1:
        return 256 if dataset.stream and worker is not None else 16
    return 16 if dataset.stream and dataset.detailed else 0
