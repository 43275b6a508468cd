"""One loader as the loop's process sees it: its epochs, its pace, and what becomes of its batches."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from typing import Any

from dlmagic.introspect import holdings, lengths, objects
from dlmagic.introspect.walk import Walk
from dlmagic.probe.budget import Budget
from dlmagic.probe.checks.costs import add_span, on_run_clock
from dlmagic.probe.checks.retention import Retention
from dlmagic.probe.fetch.reporter import FetchReporter
from dlmagic.probe.loop import loader_source
from dlmagic.record.model import Epoch, Identity, Settings
from dlmagic.record.timing import Lane, Pace
from dlmagic.transport import events
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation


def walk_loader(iterator: Any) -> Walk:
    return Walk({"dataset": iterator._dataset, "collate_fn": iterator._collate_fn})


class LoaderWatch:
    """Watches one loader over all its epochs. It holds no reference to the loader, its iterators or its batches."""

    def __init__(self, channel: Channel, invitation: Invitation, stream: bool) -> None:
        self.id = invitation.loader
        self.channel = channel
        self.invitation = invitation
        self.stream = stream
        self.budget = Budget()
        self.pace = Pace()
        self.retention = Retention()
        self.batches = self.epochs = self.generations = 0
        self.left_at = self.waited_when_left = 0.0  # when the loop was last given a batch
        self.latest = Epoch()
        self.unsent = False
        self._lengths: tuple[int | None, int | None] = None, None
        self._sampler: weakref.ref[Any] | None = None
        self._reporters: dict[int | None, FetchReporter] = {}
        self._starting: list[list[float]] = []
        self._waits: list[list[float]] = []

    def send_description(
        self, iterator: Any, loader: Any, site: loader_source.CallSite | None, settings: Settings
    ) -> Walk:
        dataset, stack, walk = iterator._dataset, loader_source.user_stack(), walk_loader(iterator)
        source = loader_source.describe(iterator, loader, site, stack, walk)
        self.invitation.cell_names = loader_source.cell_names(stack)
        identity = Identity(type(dataset).__name__, hex(id(dataset)))
        call = f"{source.loader_type if loader is not None else 'loader'}({source.dataset or identity.type})"
        self.channel.send(events.LoaderSeen(self.id, source.loader or call, identity, settings, self.stream, source))
        if settings["start_method"] not in (None, "fork"):
            roots = {"dataset": dataset, "collate_fn": iterator._collate_fn}
            pickled = Walk({**roots, "worker_init_fn": objects.attributes(loader).get("worker_init_fn")})
            self.channel.send(events.HoldingsFound(self.id, holdings.notebook_definitions(pickled)))
        return walk

    def learn_lengths(self, iterator: Any) -> None:
        """Report the lengths of the dataset and the epoch. Some are known only once the sampler has run."""
        length, sampler = lengths.known_length(iterator._dataset), iterator._index_sampler
        if not self.stream:
            batches = lengths.epoch_length(sampler)
        else:
            told = iterator._IterableDataset_len_called
            length = told if length is None and type(told) is int else length
            size = objects.attributes(sampler).get("batch_size", 1)
            batches = lengths.in_batches(length, size, iterator._drop_last)
        if (length, batches) != self._lengths:
            self._lengths, self.invitation.length = (length, batches), length
            self.channel.send(events.LengthsKnown(self.id, length, batches))
            for reporter in self.reporters:
                reporter.invitation.length = length

    def begin_epoch(self, iterator: Any, fresh_workers: bool) -> Epoch:
        self.flush()
        self.learn_lengths(iterator)
        self.epochs += 1
        self.generations += fresh_workers
        self.pace.starts += fresh_workers
        sampler = objects.attributes(iterator._index_sampler).get("sampler", iterator._index_sampler)
        evaluating = not sys.modules["torch"].is_grad_enabled()
        self.latest = Epoch(
            self.epochs, fresh_workers=fresh_workers, evaluating=evaluating, sampler=self._label(sampler)
        )
        self.flush()
        return self.latest

    def _label(self, sampler: Any) -> str:
        """A label that stays the same while the sampler does. id() would match a new one at the old one's address."""
        if self._sampler and self._sampler() is sampler:
            return self.latest.sampler
        self._sampler = weakref.ref(sampler) if type(sampler).__weakrefoffset__ else None
        return str(self.epochs)

    def reporter(self, worker: int | None) -> FetchReporter:
        """The reporter of fetches in this process: by the loop itself, or by a worker that is a thread."""
        if worker not in self._reporters:
            self._reporters[worker] = FetchReporter(self.channel, dataclasses.replace(self.invitation, worker=worker))
        return self._reporters[worker]

    @property
    def reporters(self) -> list[FetchReporter]:
        return list(self._reporters.values())

    def add_wait(self, start: float, end: float, starting: bool) -> None:
        self.unsent = True
        if starting:
            self.pace.startup_seconds += end - start
        else:
            self.pace.wait_seconds += end - start
        add_span(self._starting if starting else self._waits, start, end)

    def flush(self) -> None:
        for reporter in self.reporters:
            if reporter.unsent:
                reporter.flush()
        if not self.epochs:
            return
        self.unsent, self.pace.probe_seconds = False, self.budget.spent
        began, retention = self.invitation.began, self.retention
        starting, waits, self._starting, self._waits = self._starting, self._waits, [], []
        lane = Lane(starting=on_run_clock(starting, began), active=on_run_clock(waits, began))
        self.pace.last = max([self.pace.last, *(span[1] for span in lane.starting + lane.active)])
        batches = retention.most, retention.batch_bytes, retention.batch_tensors
        self.channel.send(events.Progress(self.id, self.latest, lane, self.batches, self.pace, *batches))
