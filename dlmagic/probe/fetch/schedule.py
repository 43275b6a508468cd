"""Decides which checks each batch of one epoch gets, and runs them."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dlmagic.introspect import frames, generators, layout, origins
from dlmagic.introspect.walk import NODE_LIMIT, Walk
from dlmagic.probe import postmortem
from dlmagic.probe.checks import changes, content, draws
from dlmagic.probe.checks.fingerprints import Fingerprints
from dlmagic.probe.checks.snapshots import Snapshots
from dlmagic.probe.fetch.batch import Batch
from dlmagic.probe.fetch.reporter import Reporter
from dlmagic.probe.worker.worker_reporter import WorkerReporter
from dlmagic.record.faults import Stall
from dlmagic.record.samples import Origin
from dlmagic.record.state import Share
from dlmagic.transport import events, page

CLOSE_EPOCHS = 4  # later epochs are checked only as the budget allows
_CLOSE_SAMPLES = 8
_FULLY_COMPARED = 2048
_ORDER_LENGTH = 32
_PRINTING_WORKERS = 4
_PICTURED_LOADERS = 8


class Checks:
    def __init__(self, reporter: Reporter, dataset: Any, collate_fn: Any, stream: bool, epoch: int) -> None:
        """Call it before the fetcher is made, since making it starts a stream."""
        self.reporter = reporter
        self.epoch = epoch
        self.share = Share(reporter.worker, reporter.seed)
        self._stream = stream
        self._fetcher: Any = lambda: None
        self._roots: dict[str, Any] | None = {"dataset": dataset, "collate_fn": collate_fn}
        self._batches = self._close_samples = self._next_checkpoint = 0
        self._checked_at, self._checked_samples = 0.0, -1
        self._close = epoch <= CLOSE_EPOCHS or reporter.budget.allows(reserve=0.5)
        printing = (reporter.worker or 0) < _PRINTING_WORKERS and (stream or reporter.worker is not None)
        first = 256 if stream and reporter.worker is not None else 16
        self._fingerprints = Fingerprints(
            self.share, (first if epoch == 1 else 16 if stream and self._close else 0) * printing
        )
        self._draws: draws.DrawWatch | None = None
        self._growth: changes.GrowthWatch | None = None
        self._snapshots: Snapshots | None = None
        self._values: dict[str, tuple[Any, str]] = {}
        with self._checking():
            walk = self.walk()
            self._snapshots = Snapshots({node.path: node.value for node in generators.held_generators(walk)}, stream)
            if self._close:
                self._draws = draws.DrawWatch(walk, reporter.inherited_generators)
                self._growth = changes.GrowthWatch(walk, reporter.invitation.cell_names)
                self._values = changes.values(walk) if reporter.persistent and epoch == 1 else {}
            reporter.begin_epoch(self, walk)

    def attach(self, fetcher: Any) -> None:
        """In the loop's process the fetcher, and so the dataset, must be free to die with its iterator."""
        self._fetcher = weakref.ref(fetcher)
        self._release()

    @contextmanager
    def _checking(self) -> Iterator[None]:
        with self.reporter.shield, self.reporter.lock, self.reporter.budget.essential():
            yield

    def walk(self) -> Walk:
        fetcher = self._fetcher()
        roots = self._roots or ({"dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn} if fetcher else {})
        return Walk(roots, NODE_LIMIT if self._close else NODE_LIMIT // 8)

    def locate(self, index: Any) -> Origin:
        fetcher = self._fetcher()
        dataset = self._roots["dataset"] if self._roots else fetcher.dataset if fetcher else None
        return origins.resolve(dataset, index, self._stream)

    def before_fetch(self, fetcher: Any, batch: Batch) -> None:
        reporter = self.reporter
        self._roots = {"dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn}  # the fetcher's are views now
        with reporter.shield:
            reporter.before_fetch()
            batch.close_look = self._close and self._close_samples < _CLOSE_SAMPLES
            batch.checked = not self._batches or reporter.budget.allows()
            if self._snapshots:
                self._snapshots.before_fetch(batch.wanted, reporter.budget)
            if not self._stream and batch.indices and reporter.rows.wants(batch.indices):
                with self._checking():
                    reporter.rows.before_fetch(self.walk(), fetcher.dataset, batch.indices, reporter.invitation.length)
        if self._close and self._batches < 2 and reporter.sharing:
            reporter.sharing.start_witness()

    def after_sample(self, batch: Batch, sample: Any) -> None:
        if not batch.close_look or self._close_samples >= _CLOSE_SAMPLES:
            return
        self._close_samples += 1
        with self._checking():
            if self._close_samples < draws.DrawWatch.CLOSE_READINGS and self._draws:
                self._draws.observe(self.walk())
            if batch.one_by_one and batch.auto_collation and self.epoch == 1:
                batch.returned.append((sample, [layout.digest(part) for _, part in layout.flatten(sample)]))

    def before_collate(self, batch: Batch) -> None:
        """The samples are read now, because collate_fn may sort or empty them."""
        reporter = self.reporter
        if type(batch.samples) not in (list, tuple):  # __getitems__ returned a batch of its own making
            return
        samples = batch.collated = list(batch.samples)
        if batch.close_look and not batch.one_by_one and samples:
            self.after_sample(batch, samples[0])
        if len(batch.returned) > 1:
            with self._checking():
                reporter.content.look_for_aliases(batch.returned, len(samples), self.walk)
        if not (batch.checked or reporter.invitation.distributed):
            return
        with reporter.shield, reporter.lock, reporter.budget:
            if self._fingerprints.wanted and (reporter.budget.allows(reserve=0.3) or not self.share.prints):
                self._fingerprints.add(samples if reporter.budget.allows(reserve=0.6) else samples[:16])
            if reporter.invitation.distributed and self.epoch == 1:
                self._sketch(batch)
            if samples and reporter.budget.allows():
                thorough = reporter.content.compared < _FULLY_COMPARED and reporter.budget.allows(reserve=0.6)
                positions = range(len(samples)) if thorough else [self._batches * 7 % len(samples)]
                reporter.content.compare(samples, positions, lambda n: self.locate(batch.index_at(n)))

    def _sketch(self, batch: Batch) -> None:
        if not self._stream:
            hashes = self._fingerprints.sketch([origins.plain_index(index) for index in batch.indices])
            self._fingerprints.witness(hashes, batch.collated, lambda n: self.locate(batch.index_at(n)))
        elif self.reporter.budget.allows():
            self._fingerprints.sketch(
                [digest for s in batch.collated if (digest := layout.digest_whole(s)) is not None]
            )

    def after_fetch(self, batch: Batch, result: Any) -> None:
        reporter = self.reporter
        with reporter.shield, reporter.lock:
            self._account(batch)
            reporter.rows.after_fetch()
            if batch.checked:
                with reporter.budget.essential() if self._batches == 1 else reporter.budget:
                    self._check_result(batch, result)
            reporter.after_fetch(batch.end, urgent=self._batches == 1)
        self._release()

    def _check_result(self, batch: Batch, result: Any) -> None:
        reporter = self.reporter
        due = self._batches >= self._next_checkpoint or batch.end > self._checked_at + 3
        if due and (self._close or reporter.budget.allows(reserve=0.2)):
            self._next_checkpoint, self._checked_at = 2 * self._batches, batch.end
            self.checkpoint()
        first = self.epoch == 1 and self._batches == 1
        pictures = first and not reporter.worker and reporter.invitation.loader < _PICTURED_LOADERS
        samples = batch.collated or [result]
        reporter.content.scan(result, samples, lambda n: self.locate(batch.index_at(n)), first, pictures)

    def after_error(self, batch: Batch, error: BaseException) -> None:
        reporter = self.reporter
        with self._checking():
            collating = reporter.page.slots[page.PHASE] == page.COLLATE
            ran_out = self._stream and isinstance(error, StopIteration) and not collating
            self._account(batch)
            reporter.rows.abandon()
            reporter.failed_fetch = reporter.fetches
            if isinstance(error, KeyboardInterrupt):
                stall = Stall(round(batch.end - batch.marks[-1], 2), frames.describe_error(error).frames, "fetch")
                reporter.channel.send(events.Stalled(stall))
            elif not ran_out and reporter.wants_failure():
                reporter.described_fetch = reporter.fetches
                self._report(batch, error, collating)
            reporter.after_fetch(batch.end, urgent=False)
            if self._snapshots:
                self._snapshots.expire()
        self._release()

    def _report(self, batch: Batch, error: BaseException, collating: bool) -> None:
        walk = self.walk()
        failure = postmortem.describe("collate" if collating else "fetch", error, walk)
        failure.epoch = self.epoch
        if not self._stream:
            failure.batch = [origins.plain_index(index) for index in batch.indices[:64]]
        if collating:
            failure.fields = content.compare_batch(batch.collated, lambda n: self.locate(batch.index_at(n)))
        elif batch.one_by_one or len(batch.indices) == 1:
            failure.sample = self.locate(batch.index_at(batch.count))
        self.reporter.survey(walk)
        self.reporter.fail(failure, error, self._snapshots.latest if self._snapshots else None)

    def _account(self, batch: Batch) -> None:
        reporter, share = self.reporter, self.share
        if reporter.sharing:
            reporter.sharing.stop_witness()
        count = batch.count
        self._batches += 1
        share.samples += count
        share.ended |= batch.ended
        reporter.count(count)
        if len(share.order) < _ORDER_LENGTH and not self._stream:
            wanted = batch.indices if batch.auto_collation or type(batch.wanted) is not list else batch.wanted
            share.order += [origins.plain_index(index) for index in wanted[: _ORDER_LENGTH - len(share.order)]]
        indices = range(batch.position, batch.position + count) if batch.position is not None else batch.indices
        if self._snapshots and self.reporter.worker is None:
            self._snapshots.left_at = batch.end
        reporter.costs.add_batch(batch.marks, batch.end, count, indices, lambda n: self.locate(batch.index_at(n)))

    def _release(self) -> None:
        if not isinstance(self.reporter, WorkerReporter):
            self._roots = None

    def checkpoint(self, final: bool = False) -> None:
        """Compare the dataset's state with how the epoch began. The caller holds the reporter's lock."""
        share, reporter = self.share, self.reporter
        if self._checked_samples == share.samples and not final or not (self._roots or self._fetcher()):
            return
        self._checked_samples = share.samples
        walk = self.walk()
        if self._draws and self._growth:
            self._draws.observe(walk, include_global=reporter.worker is not None)
            share.draws = self._draws.report()
            share.changes = self._growth.observe(walk, share.samples)
        share.mutations, filled = reporter.rows.report()
        share.changes = [change for change in share.changes if change.kind != "slots"] + filled
        if self._values and final:
            now = changes.values(walk)
            share.rewritten = [path for path, was in self._values.items() if now.get(path, was)[0] != was[0]][:32]
        if self._snapshots:
            self._snapshots.held = {node.path: node.value for node in generators.held_generators(walk)}
        reporter.checkpoint(walk, thorough=final or self._batches == 1 or reporter.descriptors_are_old())
