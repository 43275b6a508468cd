"""Where the probe meets torch. These are the points that every library's loader passes through."""

from __future__ import annotations

import inspect
import multiprocessing.process
import sys
import threading
import weakref
from typing import Any

from dlmagic.introspect import lengths
from dlmagic.probe.hooks import current, fetchers, loaders, torch_tools, unknown_torch, worker_start
from dlmagic.probe.loop.loop_probe import LoopProbe
from dlmagic.system.patching import Patches, family

_patches = Patches()
_lock = threading.RLock()
_hooked_classes: weakref.WeakSet[type] = weakref.WeakSet()

active = current.active


def attach(probe: LoopProbe) -> None:
    with _lock:
        current.open_probes.append(probe)
        if len(current.open_probes) == 1:
            _patches.when_imported("torch", _install)


def detach(probe: LoopProbe) -> None:
    with _lock:
        if probe in current.open_probes:
            current.open_probes.remove(probe)
        if not current.open_probes:
            _patches.undo()
            loaders.sites.clear()
            current.by_dataset.clear()


def _install() -> None:
    _hook_loaders()
    torch_tools.install(_patches)


def _hook_loaders() -> None:
    if surprise := unknown_torch.surprise():
        title = f"This torch's loader is not built as dlmagic expects ({surprise}), so only its processes were watched."
        for probe in current.open_probes:
            probe.note("unknown-torch", title, "Upgrade dlmagic.")
        unknown_torch.ProcessWatch(_patches)
        return
    from torch.utils.data import dataloader

    base = dataloader._BaseDataLoaderIter
    fetchers.install(_patches)
    lengths.overhear(_patches)
    _patches.wrap(base, "__init__", loaders.iterator_init)
    _patches.wrap(base, "_reset", loaders.iterator_reset)
    _patches.wrap(base, "__next__", loaders.iterator_next)
    for cls in family(base):
        if "_shutdown_workers" in vars(cls):
            _patches.wrap(cls, "_shutdown_workers", loaders.iterator_shutdown)
    _patches.wrap(dataloader.DataLoader, "__init__", loaders.loader_init)
    _patches.wrap(multiprocessing.process.BaseProcess, "start", worker_start.process_start)
    _patches.set(dataloader.DataLoader, "__init_subclass__", classmethod(_init_subclass))
    for cls in family(dataloader.DataLoader):
        _hook_loader_class(cls)


def _hook_loader_class(cls: type) -> None:
    for base in cls.__mro__:
        method = vars(base).get("__iter__")
        if inspect.isfunction(method) and not inspect.isgeneratorfunction(method) and base not in _hooked_classes:
            _hooked_classes.add(base)
            _patches.on_undo(lambda base=base: _hooked_classes.discard(base))  # type: ignore[misc]
            _patches.wrap(base, "__iter__", loaders.loader_iter)


def _init_subclass(cls: type, **kwargs: Any) -> None:
    super(sys.modules["torch.utils.data"].DataLoader, cls).__init_subclass__(**kwargs)
    with _lock:
        _hook_loader_class(cls)
