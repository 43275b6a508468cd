"""The one thing that an experiment changes, set up in the process that reruns the cell.

None of it patches what the probe patches, so the two can be undone in either order.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import multiprocessing.util
import os
import random
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dlmagic.experiments.subject import take_private_positions
from dlmagic.introspect import generators, origins
from dlmagic.introspect.walk import Walk
from dlmagic.launch.cell import emit
from dlmagic.system.patching import Patches, family

_patches = Patches()


class FarEnough(BaseException):
    """Ends a rerun that has got well past the failure, and might otherwise train for hours."""


def undo() -> None:
    """For the kernel launch, where the changes were made in this process."""
    _patches.undo()


def apply(change: str, dataset: str, batches: int, seconds: float, samples: list[int], stand_in: int) -> None:
    """`dataset` is the type whose loaders are changed. An empty `change` only bounds the rerun."""
    from torch.utils.data import dataloader

    def concerns(held: Any) -> bool:
        return type(held).__name__ == dataset

    def get_iterator(original: Callable[[Any], Any], loader: Any) -> Any:
        own = change if concerns(loader.dataset) else ""
        if own:
            emit("applied")
        if own == "portable":
            _make_portable(loader)
        iterator = _with_preparation(original, loader, own) if own in _PREPARATIONS else original(loader)
        _patches.on_undo(functools.partial(_end_workers, weakref.ref(loader), weakref.ref(iterator)))
        return iterator

    asked, deadline = 0, time.monotonic() + seconds

    def next_index(original: Callable[[Any], Any], iterator: Any) -> Any:
        nonlocal asked
        if not concerns(iterator._dataset):
            return original(iterator)
        asked += 1
        if asked > batches and time.monotonic() > deadline:
            raise FarEnough
        index = original(iterator)
        return _replaced(index, samples, stand_in) if change == "leave-out" else index

    for cls in family(dataloader.DataLoader):
        if "_get_iterator" in vars(cls):
            _patches.wrap(cls, "_get_iterator", get_iterator)
    _patches.wrap(dataloader._BaseDataLoaderIter, "_next_index", next_index)
    if change == "private-positions":
        # This runs before the worker's probe looks at its descriptors, and lapses when the token is dropped.
        token = Patches()
        multiprocessing.util.register_after_fork(token, lambda _: take_private_positions())
        _patches.on_undo(token.undo)
    elif change == "clone-batches":
        iterator_class = dataloader._MultiProcessingDataLoaderIter
        _patches.wrap(iterator_class, "_next_data", lambda original, iterator: copy.deepcopy(original(iterator)))


def _end_workers(weak_loader: weakref.ref[Any], weak_iterator: weakref.ref[Any]) -> None:
    """A rerun's workers must not linger behind its traceback, nor serve the notebook later if they persist."""
    loader, iterator = weak_loader(), weak_iterator()
    if loader is not None and vars(loader).get("_iterator") is iterator:
        vars(loader)["_iterator"] = None
    if shut_down := getattr(iterator, "_shutdown_workers", None):
        with contextlib.suppress(RuntimeError):  # torch reports a worker that died earlier
            shut_down()


def _make_portable(loader: Any) -> None:
    import dlmagic

    for part in (loader.dataset, loader.collate_fn, loader.worker_init_fn):
        if part is not None:
            dlmagic.portable(part)


def _replaced(index: Any, samples: list[int], stand_in: int) -> Any:
    """Another sample takes the culprit's place, so that batches keep their sizes and their order."""
    if isinstance(index, list | tuple):
        return [_replaced(each, samples, stand_in) for each in index]
    return stand_in if origins.plain_index(index) in samples else index


def _with_preparation(original: Callable[[Any], Any], loader: Any, change: str) -> Any:
    if not loader.num_workers:
        _PREPARATIONS[change](loader.dataset, loader.collate_fn)
        return original(loader)
    own = loader.worker_init_fn
    vars(loader)["worker_init_fn"] = _Preparing(own, loader.collate_fn, change)
    try:
        return original(loader)
    finally:
        vars(loader)["worker_init_fn"] = own


class _Preparing:
    """A worker_init_fn that follows the user's. It can be pickled, for spawned workers."""

    def __init__(self, own: Any, collate_fn: Any, change: str) -> None:
        self._own, self._collate_fn, self._change = own, collate_fn, change

    def __call__(self, worker: int) -> None:
        from torch.utils.data import get_worker_info

        if self._own:
            self._own(worker)
        _PREPARATIONS[self._change](get_worker_info().dataset, self._collate_fn)


def _reseed(dataset: Any, collate_fn: Any) -> None:
    held = generators.held_generators(Walk({"dataset": dataset, "collate_fn": collate_fn}))
    for generator in [*generators.global_generators().values(), *(node.value for node in held)]:
        seed = int.from_bytes(os.urandom(4), "little")
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        elif isinstance(generator, random.Random | np.random.RandomState):
            generator.seed(seed)
        else:
            generator.manual_seed(seed)


def _clone_samples(dataset: Any, collate_fn: Any) -> None:
    from torch.utils.data import IterableDataset

    def each_cloned(original: Callable[[Any], Iterator[Any]], stream: Any) -> Iterator[Any]:
        samples = original(stream)
        return map(copy.deepcopy, iter(samples.__next__, each_cloned))  # `samples` may be the stream itself

    if isinstance(dataset, IterableDataset):
        _patches.wrap(type(dataset), "__iter__", each_cloned)
        return
    for cls in {type(dataset), type(origins.descend(dataset, 0)[0])}:
        _patches.wrap(cls, "__getitem__", lambda original, held, index: copy.deepcopy(original(held, index)))


_PREPARATIONS = {"reseed": _reseed, "clone-samples": _clone_samples}
