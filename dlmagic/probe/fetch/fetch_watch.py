"""The path that every sample takes. It notes the index in hand and the time, and leaves the rest to `Checks`."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from dlmagic.introspect import code, objects, origins
from dlmagic.probe.fetch.batch import Batch
from dlmagic.probe.fetch.schedule import Checks
from dlmagic.transport import page

WATCH_ATTRIBUTE = "_dlmagic"


class _View:
    """Stands in for the fetcher's dataset while one batch is fetched."""

    def __init__(self, fetch_each: Callable[[Any], list[Any]]) -> None:
        self.__getitems__ = fetch_each


def _fetches_one_by_one(dataset: Any) -> bool:
    """Subset has a `__getitems__`, but it only loops unless the dataset inside has one too."""
    while type(dataset) is sys.modules["torch.utils.data"].Subset:
        dataset = objects.attributes(dataset).get("dataset")
    if code.lookup(type(dataset), "__getattr__") or "__getitems__" in objects.attributes(dataset):
        return not getattr(dataset, "__getitems__", None)  # as torch is about to ask
    return not code.lookup(type(dataset), "__getitems__")


class FetchWatch:
    """Kept on one of torch's fetchers, for one epoch. It refers to the fetcher only while a fetch runs."""

    def __init__(self, checks: Checks, stream: bool) -> None:
        self.checks = checks
        self._stream = stream
        self._position = 0
        self._one_by_one: bool | None = None

    def fetch(self, original: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
        __tracebackhide__ = True
        checks = self.checks
        reporter = checks.reporter
        slots = reporter.page.slots
        source_name = "dataset_iter" if self._stream else "dataset"
        source, collate = getattr(fetcher, source_name), fetcher.collate_fn
        batch = Batch(indices, fetcher.auto_collation, self._position if self._stream else None)

        def collate_in_view(data: Any) -> Any:
            __tracebackhide__ = True
            batch.samples = data if batch.auto_collation else [data]
            if not batch.one_by_one:
                batch.marks.append(perf_counter())
            slots[page.PHASE] = page.COLLATE
            checks.before_collate(batch)
            return collate(data)

        if self._one_by_one is None:
            self._one_by_one = not self._stream and batch.auto_collation and _fetches_one_by_one(source)
        checks.before_fetch(fetcher, batch)
        if self._stream:
            fetcher.dataset_iter = self._pull(source, batch, slots)
        elif self._one_by_one:
            fetcher.dataset = _View(functools.partial(self._fetch_each, source, batch, slots))
        elif batch.indices:
            self._note_index(batch.indices[0])
        fetcher.collate_fn = collate_in_view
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
                setattr(fetcher, source_name, source)
                fetcher.collate_fn = collate
                self._position += batch.count if self._stream else 0
        except BaseException as error:
            checks.after_error(batch, error)
            raise
        else:
            checks.after_fetch(batch, result)
            return result
        finally:
            batch.samples, batch.collated, batch.returned = None, [], []
            slots[page.PHASE] = page.IDLE

    def _note_index(self, index: Any) -> None:
        shared, plain = self.checks.reporter.page, origins.plain_index(index)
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
        if batch.close_look or slots[page.INDEX_FORM] != page.NUMBER_INDEX or indices is not batch.indices:
            for index in indices:
                if indices is not batch.indices:
                    batch.indices.append(index)
                self._note_index(index)
                keep(dataset[index])
                self.checks.after_sample(batch, samples[-1])
                mark(clock())
            return samples
        for index in indices:
            try:
                slots[slot] = index
            except (TypeError, ValueError, OverflowError):
                self._note_index(index)
            keep(dataset[index])
            mark(clock())
        return samples

    def _pull(self, source: Iterator[Any], batch: Batch, slots: Any) -> Iterator[Any]:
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
            if batch.close_look:
                self.checks.after_sample(batch, sample)
            mark(clock())
            position += 1
            yield sample
