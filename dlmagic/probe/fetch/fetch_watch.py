"""The path that every sample takes. It notes the index in hand and the time, and leaves the rest to `BatchChecks`."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from dlmagic.introspect import code, objects, origins
from dlmagic.probe.budget import DETAILED_EPOCHS
from dlmagic.probe.fetch.batch_checks import Batch, BatchChecks
from dlmagic.probe.fetch.dataset_watch import DatasetWatch
from dlmagic.probe.fetch.reporter import FetchReporter
from dlmagic.record.state import Share
from dlmagic.transport import page

WATCH_ATTRIBUTE = "_dlmagic"


class _StandIn:
    """Takes the place of the fetcher's dataset while one batch is fetched."""

    def __init__(self, fetch_each: Callable[[Any], list[Any]]) -> None:
        self.__getitems__ = fetch_each


def _fetches_one_by_one(dataset: Any) -> bool:
    """Whether torch will call `__getitem__` for each index, and not `__getitems__` for them all."""
    while type(dataset) is sys.modules["torch.utils.data"].Subset:  # its __getitems__ asks the same of its dataset
        dataset = objects.attributes(dataset).get("dataset")
    if code.lookup(type(dataset), "__getattr__") or "__getitems__" in objects.attributes(dataset):
        return not getattr(dataset, "__getitems__", None)  # as torch is about to ask
    return not code.lookup(type(dataset), "__getitems__")


class FetchWatch:
    """Watches one of torch's fetchers for one epoch. Make it before the fetcher, since that starts a stream."""

    def __init__(self, reporter: FetchReporter, dataset: Any, collate_fn: Any, stream: bool, epoch: int) -> None:
        detailed = epoch <= DETAILED_EPOCHS or reporter.budget.allows(reserve=0.5)
        self.reporter = reporter
        self.dataset = DatasetWatch(dataset, collate_fn, stream, epoch, Share(reporter.worker, reporter.seed), detailed)
        self._checks = BatchChecks(reporter, self.dataset)
        self._stream = stream
        self._position = 0
        self._one_by_one: bool | None = None

    @classmethod
    def join(cls, fetcher: Any, reporter: FetchReporter, epoch: int) -> FetchWatch:
        """Watch a fetcher that is already under way."""
        watch = cls(reporter, fetcher.dataset, fetcher.collate_fn, hasattr(fetcher, "dataset_iter"), epoch)
        watch.dataset.share.partial = True
        watch.attach(fetcher)
        return watch

    def attach(self, fetcher: Any) -> None:
        vars(fetcher)[WATCH_ATTRIBUTE], self.dataset.fetcher = self, weakref.ref(fetcher)
        if not self.reporter.resources:
            self.dataset.roots = None

    def fetch(self, original: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
        __tracebackhide__ = True
        checks, reporter = self._checks, self.reporter
        slots = reporter.page.slots
        source, collate = fetcher.dataset_iter if self._stream else fetcher.dataset, fetcher.collate_fn
        batch = Batch(self.dataset, indices, fetcher.auto_collation, self._position if self._stream else None)

        def check_and_collate(data: Any) -> Any:
            __tracebackhide__ = True
            if not batch.one_by_one:
                batch.marks.append(perf_counter())
            slots[page.PHASE] = page.COLLATE
            checks.before_collate(batch, data if batch.auto_collation else [data])
            return collate(data)

        if self._one_by_one is None:
            self._one_by_one = not self._stream and batch.auto_collation and _fetches_one_by_one(source)
        checks.before_fetch(fetcher, batch)
        if self._stream:
            fetcher.dataset_iter = self._read_stream(source, batch, slots)
        elif self._one_by_one:
            fetcher.dataset = _StandIn(functools.partial(self._fetch_each, source, batch, slots))
        elif batch.indices:
            self._note_index(batch.indices[0])
        fetcher.collate_fn = check_and_collate
        if not self._stream:
            slots[page.INDEX_FORM] = slots[page.INDEX_FORM] or page.NUMBER_INDEX
        slots[page.PHASE] = page.FETCH
        reporter.fetching = threading.get_ident()
        batch.marks.append(perf_counter())
        try:
            try:
                result = original(fetcher, indices)
            finally:
                batch.end = perf_counter()
                reporter.fetching = None
                fetcher.collate_fn = collate
                if self._stream:
                    fetcher.dataset_iter = source
                    self._position += batch.count
                else:
                    fetcher.dataset = source
        except BaseException as error:
            checks.after_error(batch, error)
            raise
        else:
            checks.after_fetch(batch, result)
            return result
        finally:
            batch.collated, batch.returned = [], []
            if not reporter.resources:
                self.dataset.roots = None
            slots[page.PHASE] = page.IDLE

    def _note_index(self, index: Any) -> None:
        shared, plain = self.reporter.page, origins.plain_index(index)
        if isinstance(plain, int):
            shared.slots[page.INDEX] = plain
        else:
            shared.write_text(page.INDEX_TEXT, plain)
        shared.slots[page.INDEX_FORM] = page.NUMBER_INDEX if isinstance(plain, int) else page.TEXT_INDEX

    def _fetch_each(self, dataset: Any, batch: Batch, slots: Any, indices: Any) -> list[Any]:
        __tracebackhide__ = True
        samples: list[Any] = []
        keep, mark, clock, slot = samples.append, batch.marks.append, perf_counter, page.INDEX
        batch.one_by_one = True
        if batch.inspected or slots[page.INDEX_FORM] != page.NUMBER_INDEX or indices is not batch.indices:
            for index in indices:
                if indices is not batch.indices:
                    batch.indices.append(index)
                self._note_index(index)
                keep(dataset[index])
                self._checks.after_sample(batch, samples[-1])
                mark(clock())
            return samples
        for index in indices:  # the usual case, with no call of our own
            try:
                slots[slot] = index
            except (TypeError, ValueError, OverflowError):
                self._note_index(index)
            keep(dataset[index])
            mark(clock())
        return samples

    def _read_stream(self, source: Iterator[Any], batch: Batch, slots: Any) -> Iterator[Any]:
        __tracebackhide__ = True
        mark, clock, slot, position = batch.marks.append, perf_counter, page.INDEX, self._position
        batch.one_by_one = True
        slots[page.INDEX_FORM] = page.NUMBER_INDEX
        while True:
            slots[slot] = position
            try:
                sample = next(source)
            except StopIteration:
                batch.ended = True
                slots[slot] = max(position - 1, 0)
                slots[page.INDEX_FORM] = page.NUMBER_INDEX if position else page.NO_INDEX
                return
            if batch.inspected:
                self._checks.after_sample(batch, sample)
            mark(clock())
            position += 1
            yield sample
