"""Hooks on torch's fetchers, in whichever process fetches."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from dlmagic.introspect import objects
from dlmagic.probe import postmortem
from dlmagic.probe.fetch.fetch_watch import WATCH_ATTRIBUTE, FetchWatch
from dlmagic.probe.fetch.reporter import Reporter
from dlmagic.probe.fetch.schedule import Checks
from dlmagic.probe.hooks import current
from dlmagic.probe.loop.iterator_watch import IteratorWatch
from dlmagic.probe.worker import worker_probe
from dlmagic.system.patching import Patches
from dlmagic.transport import page


def install(patches: Patches) -> None:
    from torch.utils.data import dataloader
    from torch.utils.data._utils import fetch

    patches.wrap(fetch._MapDatasetFetcher, "fetch", _fetch)
    patches.wrap(fetch._IterableDatasetFetcher, "fetch", _fetch)
    patches.wrap(dataloader._DatasetKind, "create_fetcher", _create_fetcher)


def _create_fetcher(original: Callable[..., Any], kind: int, dataset: Any, auto: bool, collate: Any, drop: bool) -> Any:
    __tracebackhide__ = True
    reporter, epoch, watch = _reporter_for(dataset, sys._getframe(2))
    if not reporter:
        return original(kind, dataset, auto, collate, drop)
    checks = Checks(reporter, dataset, collate, kind == 1, epoch)
    slots = reporter.page.slots
    slots[page.PHASE] = page.ITER
    try:
        fetcher = original(kind, dataset, auto, collate, drop)
    except Exception as error:
        if watch:  # a worker's probe sees the error when torch wraps it
            slots[page.PHASE] = page.IDLE
            with reporter.shield:
                reporter.fail(postmortem.describe("iter", error, checks.walk()), error)
        raise
    slots[page.PHASE] = page.IDLE
    checks.attach(fetcher)
    vars(fetcher)[WATCH_ATTRIBUTE] = FetchWatch(checks, kind == 1)
    return fetcher


def _reporter_for(dataset: Any, caller: Any) -> tuple[Reporter | None, int, IteratorWatch | None]:
    in_worker_loop = "worker_loop" in caller.f_code.co_name
    if worker_probe.current and worker_probe.current.pid == os.getpid() and in_worker_loop:
        epoch = worker_probe.current.next_epoch()
        return worker_probe.current.reporter, epoch, None
    iterator: Any = current.by_dataset.get(id(dataset), lambda: None)() if in_worker_loop else current.building()
    watch = current.watch_of(iterator)
    if not watch or iterator._dataset is not dataset:
        return None, 0, None
    number = objects.frame_locals(caller).get("worker_id") if in_worker_loop else None
    return watch.loader.reporter(number), watch.epoch.number, watch


def watch_fetcher(fetcher: Any, reporter: Reporter, epoch: int) -> FetchWatch:
    """Join a fetcher that is already under way."""
    stream = hasattr(fetcher, "dataset_iter")
    checks = Checks(reporter, fetcher.dataset, fetcher.collate_fn, stream, epoch)
    checks.share.partial = True
    checks.attach(fetcher)
    watch = vars(fetcher)[WATCH_ATTRIBUTE] = FetchWatch(checks, stream)
    return watch


def _fetch(original: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    __tracebackhide__ = True
    watch = fetcher.__dict__.get(WATCH_ATTRIBUTE)
    if watch and worker_probe.current and worker_probe.current.rejoin_if_invited():
        watch = watch_fetcher(fetcher, worker_probe.current.reporter, worker_probe.current.next_epoch())
    if not watch or not watch.checks.reporter.channel.usable:
        return original(fetcher, indices)
    return watch.fetch(original, fetcher, indices)
