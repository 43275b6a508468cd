"""Where the probe meets torch. These are the points that every library's loader passes through."""

from __future__ import annotations

import inspect
import multiprocessing.process
import sys
import threading
import weakref
from typing import Any

from dlmagic.probe import (
    fetch_hooks,
    lengths,
    loop_hooks,
    probes,
    torch_tools,
    unfamiliar,
    worker_start,
)
from dlmagic.probe.loop import LoopProbe
from dlmagic.probe.patching import Patches, family

_patches = Patches()
_lock = threading.RLock()
_hooked_classes: weakref.WeakSet[type] = weakref.WeakSet()

active = probes.active


def attach(probe: LoopProbe) -> None:
    with _lock:
        probes.open_probes.append(probe)
        if len(probes.open_probes) == 1:
            _patches.when_imported("torch", _install)


def detach(probe: LoopProbe) -> None:
    with _lock:
        if probe in probes.open_probes:
            probes.open_probes.remove(probe)
        if not probes.open_probes:
            _patches.undo()
            loop_hooks.sites.clear()
            probes.by_dataset.clear()


def _install() -> None:
    _hook_loaders()
    torch_tools.install(_patches)


def _hook_loaders() -> None:
    if surprise := unfamiliar.surprise():
        title = f"This torch's loader is not built as dlmagic expects ({surprise}), so only its processes were watched."
        for probe in probes.open_probes:
            probe.note("unknown-torch", title, "Upgrade dlmagic.")
        unfamiliar.ProcessWatch(_patches)
        return
    from torch.utils.data import dataloader

    base = dataloader._BaseDataLoaderIter
    fetch_hooks.install(_patches)
    lengths.overhear(_patches)
    _patches.wrap(base, "__init__", loop_hooks.iterator_init)
    _patches.wrap(base, "_reset", loop_hooks.iterator_reset)
    _patches.wrap(base, "__next__", loop_hooks.iterator_next)
    for cls in family(base):
        if "_shutdown_workers" in vars(cls):
            _patches.wrap(cls, "_shutdown_workers", loop_hooks.iterator_shutdown)
    _patches.wrap(dataloader.DataLoader, "__init__", loop_hooks.loader_init)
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
            _patches.wrap(base, "__iter__", loop_hooks.loader_iter)


def _init_subclass(cls: type, **kwargs: Any) -> None:
    super(sys.modules["torch.utils.data"].DataLoader, cls).__init_subclass__(**kwargs)
    with _lock:
        _hook_loader_class(cls)
