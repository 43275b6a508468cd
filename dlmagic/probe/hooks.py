"""Where the probe meets torch. These are the points that every library's loader passes through."""

from __future__ import annotations

import contextlib
import inspect
import multiprocessing.process
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from time import monotonic, perf_counter
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.probe import holdings, iterators, objects, pickling, postmortem, sources, streams, worker
from dlmagic.probe.checks import Checks
from dlmagic.probe.fetching import WATCH_ATTRIBUTE, FetchWatch
from dlmagic.probe.iterators import IteratorWatch
from dlmagic.probe.loop import LoopProbe
from dlmagic.probe.patching import Patches, family
from dlmagic.probe.reporter import Reporter
from dlmagic.record import page
from dlmagic.record.events import Invitation

_patches = Patches()
_probes: list[LoopProbe] = []
_lock = threading.RLock()
_sites: dict[int, tuple[weakref.ref[Any], sources.Site | None]] = {}
_thread = threading.local()  # .building: a weak reference to the iterator that this thread made last
_in_threads: dict[int, weakref.ref[Any]] = {}  # iterators by the id of their dataset, for workers that are threads
_hooked_classes: weakref.WeakSet[type] = weakref.WeakSet()
_set_aside: list[Any] = []
_ITERATOR_PARTS = ("__init__", "_reset", "__next__")


def attach(probe: LoopProbe) -> None:
    with _lock:
        _probes.append(probe)
        if len(_probes) == 1:
            _patches.when_imported("torch", _install)


def detach(probe: LoopProbe) -> None:
    with _lock:
        if probe in _probes:
            _probes.remove(probe)
        if not _probes:
            _patches.undo()
            _sites.clear()
            _in_threads.clear()


def active() -> LoopProbe | None:
    """The innermost probe that this thread opened, else the innermost of the process."""
    own = [probe for probe in _probes if probe.pid == os.getpid() and probe.open]
    return next((probe for probe in reversed(own) if probe.thread == threading.get_ident()), own[-1] if own else None)


def _install() -> None:
    try:
        from torch.utils.data import dataloader

        base = dataloader._BaseDataLoaderIter
        for name in _ITERATOR_PARTS:
            vars(base)[name]
        _install_fetch_hooks(_patches)
    except (ImportError, AttributeError, KeyError) as error:
        for probe in _probes:
            title = (
                f"This torch's loader is not built as dlmagic expects ({error!r}), so only its processes were watched."
            )
            probe.note("unknown-torch", title, "Upgrade dlmagic.")
        return
    _patches.wrap(base, "__init__", _iterator_init)
    _patches.wrap(base, "_reset", _iterator_reset)
    _patches.wrap(base, "__next__", _iterator_next)
    for cls in family(base):
        if "_shutdown_workers" in vars(cls):
            _patches.wrap(cls, "_shutdown_workers", _iterator_shutdown)
    _patches.wrap(dataloader.DataLoader, "__init__", _loader_init)
    _patches.wrap(multiprocessing.process.BaseProcess, "start", _process_start)
    _patches.set(dataloader.DataLoader, "__init_subclass__", classmethod(_init_subclass))
    for cls in family(dataloader.DataLoader):
        _hook_loader_class(cls)


def _install_fetch_hooks(patches: Patches) -> None:
    from torch.utils.data import dataloader
    from torch.utils.data._utils import fetch

    patches.wrap(fetch._MapDatasetFetcher, "fetch", _fetch)
    patches.wrap(fetch._IterableDatasetFetcher, "fetch", _fetch)
    patches.wrap(dataloader._DatasetKind, "create_fetcher", _create_fetcher)


def _hook_loader_class(cls: type) -> None:
    for base in cls.__mro__:
        method = vars(base).get("__iter__")
        if inspect.isfunction(method) and not inspect.isgeneratorfunction(method) and base not in _hooked_classes:
            _hooked_classes.add(base)
            _patches.on_undo(lambda base=base: _hooked_classes.discard(base))  # type: ignore[misc]
            _patches.wrap(base, "__iter__", _loader_iter)


def _loader_init(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if probe := active():
        with probe.shield:
            key = id(loader)
            _sites[key] = weakref.ref(loader, lambda _: _sites.pop(key, None)), sources.creation_site(loader)
    original(loader, *args, **kwargs)


def _init_subclass(cls: type, **kwargs: Any) -> None:
    super(sys.modules["torch.utils.data"].DataLoader, cls).__init_subclass__(**kwargs)
    with _lock:
        _hook_loader_class(cls)


@contextlib.contextmanager
def _waiting(probe: LoopProbe, loader: int = -1) -> Iterator[None]:
    start = perf_counter()
    probe.begin_wait(loader)
    try:
        yield
    finally:
        probe.end_wait(perf_counter() - start)


def _loader_iter(original: Callable[[Any], Any], loader: Any) -> Any:
    __tracebackhide__ = True
    probe = active()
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
    if old is not None and iterators.is_foreign(old):
        vars(loader)["_iterator"] = None
        _thread.replaces = old if loader.persistent_workers else None
        _set_aside.append(old)


def _iterator_init(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    replaces, _thread.replaces = getattr(_thread, "replaces", None), None
    generator = (loader.generator or sys.modules["torch"].default_generator) if replaces else None
    state = generator.get_state() if generator else None
    original(iterator, loader, *args, **kwargs)
    if generator and replaces:  # in a plain cell the old iterator would go on, and draw no new seed
        generator.set_state(state)
        iterator._base_seed = replaces._base_seed
    if probe := active():
        with probe.shield:
            _thread.building = weakref.ref(iterator)
            _begin_watching(probe, iterator, loader)


def _begin_watching(probe: LoopProbe, iterator: Any, loader: Any) -> IteratorWatch:
    watch = _thread.watch = probe.watch(iterator, loader, _sites.get(id(loader), (None, None))[1])
    vars(iterator)[WATCH_ATTRIBUTE] = watch
    key = id(iterator._dataset)
    _in_threads[key] = weakref.ref(iterator, lambda gone: _in_threads.get(key) is gone and _in_threads.pop(key, None))
    return watch


def _watch_of(iterator: Any) -> IteratorWatch | None:
    watch = vars(iterator).get(WATCH_ATTRIBUTE) if iterator is not None else None
    return watch if watch and watch.probe.open and watch.probe.pid == os.getpid() else None


def _iterator_reset(original: Callable[..., None], iterator: Any, loader: Any, first_iter: bool = False) -> None:
    __tracebackhide__ = True
    if not first_iter and (probe := active()):
        with probe.shield:
            if watch := _watch_of(iterator):
                _thread.watch = watch
                probe.name_wait(watch.loader.id)
                with watch.loader.budget:
                    watch.restart(iterator)
            else:
                _begin_watching(probe, iterator, loader).invite_running_workers(iterator)
    original(iterator, loader, first_iter)


def _iterator_next(original: Callable[[Any], Any], iterator: Any) -> Any:
    __tracebackhide__ = True
    watch = _watch_of(iterator) or _adopt(iterator)
    return watch.next(original, iterator) if watch else original(iterator)


def _iterator_shutdown(original: Callable[[Any], None], iterator: Any) -> None:
    """Ending the workers of a dropped iterator takes time that is not the loop's own work."""
    __tracebackhide__ = True
    watch, start = _watch_of(iterator), perf_counter()
    original(iterator)
    if watch and not watch.probe.is_waiting():
        watch.probe.waited += perf_counter() - start
        watch.loader.add_wait(start, perf_counter(), starting=True)


def _adopt(iterator: Any) -> IteratorWatch | None:
    """An iterator that was made before watching began, or in another process."""
    probe = active()
    if iterators.is_foreign(iterator):
        if probe:
            raise LaunchError(
                "This iterator's workers belong to the kernel, and taking their batches would spoil it. "
                "Call iter(loader) in this cell, or use --launch kernel."
            )
        if worker.current:
            worker.current.report_foreign_iterator()
        return None
    if not probe or vars(iterator).get("_dlmagic_tried") is probe.shield:
        return None
    with probe.shield:
        vars(iterator)["_dlmagic_tried"] = probe.shield
        watch = _begin_watching(probe, iterator, None)
        watch.invite_running_workers(iterator)
        if fetcher := vars(iterator).get("_dataset_fetcher"):
            _watch_fetcher(fetcher, watch.loader.reporter(None), watch.epoch.number)
        return watch
    return None


def _watch_fetcher(fetcher: Any, reporter: Reporter, epoch: int) -> FetchWatch:
    """Join a fetcher that is already under way."""
    stream = hasattr(fetcher, "dataset_iter")
    checks = Checks(reporter, fetcher.dataset, fetcher.collate_fn, stream, epoch)
    checks.share.partial = True
    checks.attach(fetcher)
    watch = vars(fetcher)[WATCH_ATTRIBUTE] = FetchWatch(checks, stream)
    return watch


def _building() -> Any:
    reference = getattr(_thread, "building", None)
    return reference() if reference else None


def _process_start(original: Callable[[Any], None], process: Any) -> None:
    __tracebackhide__ = True
    iterator = _building()
    watch, arguments = _watch_of(iterator), getattr(process, "_args", ())
    target = getattr(process, "_target", None)
    if (
        not watch
        or "worker_loop" not in getattr(target, "__name__", "")
        or not any(a is iterator._dataset for a in arguments)
    ):
        return original(process)
    probe, number = watch.probe, watch.workers_started
    watch.workers_started += 1
    invitation = watch.invitation(iterator, number)
    roots = {"dataset": iterator._dataset, "collate_fn": iterator._collate_fn}
    roots["worker_init_fn"] = vars(iterator).get("_worker_init_fn")
    places = {name: n for name, root in roots.items() for n, a in enumerate(arguments) if a is root and a is not None}
    process._target = _WorkerEntry(target, invitation, places, holdings.running_threads())
    probe.channel.send(
        "starting", loader=invitation.loader, crew=invitation.crew, worker=number, time=monotonic() - invitation.began
    )
    streams.flush_standard()
    try:
        with _waiting(probe, watch.loader.id):
            original(process)
    except Exception as error:
        with probe.shield:
            failure = postmortem.describe("pickle", error, None)
            failure.culprit = pickling.find_culprit(roots)
            probe.survey(None)
            probe.channel.send("failure", loader=watch.loader.id, failure=failure)
        raise
    probe.add_worker(watch.loader.id, invitation.crew, number, process)


class _WorkerEntry:
    """Takes the place of a worker's target. A Process pickles its target ahead of its arguments, so a spawned
    worker is being watched by the time that it unpickles its dataset."""

    def __init__(self, target: Any, invitation: Invitation, places: dict[str, int], threads: list[int] | None) -> None:
        self._target, self._invitation, self._places, self._threads = target, invitation, places, threads

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._invitation, self._places), {"_target": self._target}

    def __call__(self, *arguments: Any) -> None:
        __tracebackhide__ = True
        if self._threads is not None:
            holdings.lost_threads.update(dict.fromkeys(self._threads, False))
            worker.WorkerProbe(self._invitation, forked=True)
        else:
            _install_fetch_hooks(Patches())
        assert worker.current
        worker.current.run(self._target, arguments, {name: arguments[n] for name, n in self._places.items()})


def _arrive(invitation: Invitation, places: dict[str, int]) -> _WorkerEntry:
    worker.WorkerProbe(invitation, forked=False)
    return _WorkerEntry(None, invitation, places, None)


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
    if worker.current and worker.current.pid == os.getpid() and in_worker_loop:
        epoch = worker.current.next_epoch()
        return worker.current.reporter, epoch, None
    iterator: Any = _in_threads.get(id(dataset), lambda: None)() if in_worker_loop else _building()
    watch = _watch_of(iterator)
    if not watch or iterator._dataset is not dataset:
        return None, 0, None
    number = objects.frame_locals(caller).get("worker_id") if in_worker_loop else None
    return watch.loader.reporter(number), watch.epoch.number, watch


def _fetch(original: Callable[[Any, Any], Any], fetcher: Any, indices: Any) -> Any:
    __tracebackhide__ = True
    watch = fetcher.__dict__.get(WATCH_ATTRIBUTE)
    if watch and worker.current and worker.current.rejoin_if_invited():
        watch = _watch_fetcher(fetcher, worker.current.reporter, worker.current.next_epoch())
    if not watch or not watch.checks.reporter.channel.usable:
        return original(fetcher, indices)
    return watch.fetch(original, fetcher, indices)
