"""Hooks on loaders and their iterators, in the loop's process."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from time import perf_counter
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.probe.fetch.fetch_watch import WATCH_ATTRIBUTE
from dlmagic.probe.hooks import current, fetchers
from dlmagic.probe.loop import iterator_watch, sources
from dlmagic.probe.loop.iterator_watch import IteratorWatch
from dlmagic.probe.loop.loop_probe import LoopProbe
from dlmagic.probe.worker import worker_probe

sites: dict[int, tuple[weakref.ref[Any], sources.Site | None]] = {}  # where each loader was made, by its id
_thread = threading.local()
_set_aside: list[Any] = []


def loader_init(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if probe := current.active():
        with probe.shield:
            key = id(loader)
            sites[key] = weakref.ref(loader, lambda _: sites.pop(key, None)), sources.creation_site(loader)
    original(loader, *args, **kwargs)


def loader_iter(original: Callable[[Any], Any], loader: Any) -> Any:
    __tracebackhide__ = True
    probe = current.active()
    if not probe or getattr(_thread, "in_iter", False):
        return original(loader)
    with probe.shield:
        _set_aside_foreign_workers(loader)
        probe.overrides.apply(loader)
    start, _thread.in_iter, _thread.watch = perf_counter(), True, None
    probe.begin_wait(-1)
    try:
        return original(loader)
    except BaseException:
        watch = _thread.watch  # noqa: F841  (found in this frame if the error ends the cell)
        raise
    finally:
        _thread.in_iter, end = False, perf_counter()
        probe.end_wait(end - start)
        if _thread.watch:
            _thread.watch.loader.add_wait(start, end, starting=True)
        _thread.watch = None


def _set_aside_foreign_workers(loader: Any) -> None:
    """A persistent loader that the kernel has used holds the kernel's workers. This process needs its own."""
    old = vars(loader).get("_iterator")
    if old is not None and iterator_watch.is_foreign(old):
        vars(loader)["_iterator"] = None
        _thread.replaces = old if loader.persistent_workers else None
        _set_aside.append(old)


def iterator_init(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    replaces, _thread.replaces = getattr(_thread, "replaces", None), None
    generator = (loader.generator or sys.modules["torch"].default_generator) if replaces else None
    state = generator.get_state() if generator else None
    original(iterator, loader, *args, **kwargs)
    if generator and replaces:  # in a plain cell the old iterator would go on, and draw no new seed
        generator.set_state(state)
        iterator._base_seed = replaces._base_seed
    if probe := current.active():
        with probe.shield:
            current.this_thread.building = weakref.ref(iterator)
            _begin_watching(probe, iterator, loader)


def _begin_watching(probe: LoopProbe, iterator: Any, loader: Any) -> IteratorWatch:
    watch = _thread.watch = probe.watch(iterator, loader, sites.get(id(loader), (None, None))[1])
    vars(iterator)[WATCH_ATTRIBUTE] = watch
    key = id(iterator._dataset)
    current.by_dataset[key] = weakref.ref(
        iterator, lambda gone: current.by_dataset.get(key) is gone and current.by_dataset.pop(key, None)
    )
    return watch


def iterator_reset(original: Callable[..., None], iterator: Any, loader: Any, first_iter: bool = False) -> None:
    __tracebackhide__ = True
    if not first_iter and (probe := current.active()):
        with probe.shield:
            if watch := current.watch_of(iterator):
                _thread.watch = watch
                probe.name_wait(watch.loader.id)
                with watch.loader.budget:
                    watch.restart(iterator)
            else:
                _begin_watching(probe, iterator, loader).invite_running_workers(iterator)
    original(iterator, loader, first_iter)


def iterator_next(original: Callable[[Any], Any], iterator: Any) -> Any:
    __tracebackhide__ = True
    watch = current.watch_of(iterator) or _adopt(iterator)
    return watch.next(original, iterator) if watch else original(iterator)


def iterator_shutdown(original: Callable[[Any], None], iterator: Any) -> None:
    """Ending the workers of a dropped iterator takes time that is not the loop's own work."""
    __tracebackhide__ = True
    watch, start = current.watch_of(iterator), perf_counter()
    original(iterator)
    if watch and not watch.probe.is_waiting():
        watch.probe.waited += perf_counter() - start
        watch.loader.add_wait(start, perf_counter(), starting=True)


def _adopt(iterator: Any) -> IteratorWatch | None:
    """An iterator that was made before watching began, or in another process."""
    probe = current.active()
    if iterator_watch.is_foreign(iterator):
        if probe:
            raise LaunchError(
                "This iterator's workers belong to the kernel, and taking their batches would spoil it. "
                "Call iter(loader) in this cell, or use --launch kernel."
            )
        if worker_probe.current:
            worker_probe.current.report_foreign_iterator()
        return None
    if not probe or vars(iterator).get("_dlmagic_tried") is probe.shield:
        return None
    with probe.shield:
        vars(iterator)["_dlmagic_tried"] = probe.shield
        watch = _begin_watching(probe, iterator, None)
        watch.invite_running_workers(iterator)
        if fetcher := vars(iterator).get("_dataset_fetcher"):
            fetchers.watch_fetcher(fetcher, watch.loader.reporter(None), watch.epoch.number)
        return watch
    return None
