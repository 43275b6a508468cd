"""What an experiment works on, and how a process comes to act as a DataLoader worker for it."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import multiprocessing
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlmagic.errors import Refusal
from dlmagic.introspect import generators, objects, origins
from dlmagic.introspect.walk import Walk
from dlmagic.launch.fork import isolation
from dlmagic.system import proc


@dataclass
class Subject:
    """A dataset, with as much of its loader as is known."""

    dataset: Any
    collate_fn: Any = None  # None for torch's own
    worker_init_fn: Any = None
    batch_size: int | None = 2  # None where samples are not batched
    context: Any = None  # the loader's multiprocessing_context
    is_loader: bool = False

    @property
    def stream(self) -> bool:
        cls = type(self.dataset)
        return objects.is_a(self.dataset, "torch.utils.data", "IterableDataset") or not hasattr(cls, "__getitem__")

    @property
    def length(self) -> int | None:
        try:
            return len(self.dataset)
        except (TypeError, NotImplementedError):
            return None

    def generators(self) -> dict[str, Any]:
        """The global random generators, and those that the dataset and collate_fn hold, by path."""
        held = generators.held_generators(Walk({"dataset": self.dataset, "collate_fn": self.collate_fn}))
        return generators.global_generators() | {node.path: node.value for node in held}

    def states(self) -> dict[str, Any]:
        return {path: generators.get_state(generator) for path, generator in self.generators().items()}

    def set_states(self, states: dict[str, Any]) -> None:
        for path, generator in self.generators().items():
            if path in states:
                generators.set_state(generator, states[path])

    def fetch(self, index: Any) -> Any:
        """One sample, in the way that the loader would ask for it."""
        if self.is_loader and self.batch_size and getattr(self.dataset, "__getitems__", None):
            samples = self.dataset.__getitems__([index])
            return samples[0] if type(samples) is list else samples
        return self.dataset[index]

    def prepare(self, index: Any) -> Callable[[], Any]:
        """A function that fetches that sample. A stream is read up to it now."""
        if not self.stream:
            return functools.partial(self.fetch, index)
        if not index:
            return lambda: next(iter(self.dataset))
        stream = iter(self.dataset)
        collections.deque(itertools.islice(stream, index), 0)
        return functools.partial(next, stream)

    def fetch_name(self, index: Any) -> str:
        if self.stream:
            return f"{type(self.dataset).__name__}.__iter__"
        return f"{type(origins.descend(self.dataset, origins.plain_index(index))[0]).__name__}.__getitem__"


def is_loader(value: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and isinstance(value, data.DataLoader))


def subject_of(value: Any, name: str = "That") -> Subject:
    if is_loader(value):
        by_torch = getattr(value.collate_fn, "__module__", "") == "torch.utils.data._utils.collate"
        batch_size = None if value.batch_sampler is None else value.batch_size or 2
        collate_fn = None if by_torch else value.collate_fn
        return Subject(value.dataset, collate_fn, value.worker_init_fn, batch_size, value.multiprocessing_context, True)
    if isinstance(value, type):
        raise Refusal(f"{name} is a class. Make a dataset from it first, and give that.")
    indexed = hasattr(type(value), "__getitem__") and not isinstance(value, str | bytes)
    if not indexed and not objects.is_a(value, "torch.utils.data", "IterableDataset"):
        raise Refusal(f"{name} is of type {type(value).__name__}, not a dataset. Give a Dataset or a DataLoader.")
    return Subject(value)


@contextlib.contextmanager
def as_worker(subject: Subject, worker: int, num_workers: int, seed: int) -> Iterator[None]:
    """Seed the global generators, set get_worker_info() and call worker_init_fn, as a DataLoader worker does."""
    import torch
    from torch.utils.data._utils import worker as torch_worker

    random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the kernel's GPUs
    np.random.seed(torch_worker._generate_state(seed - worker, worker))
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    before = torch_worker._worker_info, config.get("daemon", False)
    config["daemon"] = True  # a worker may not start processes
    info = torch_worker.WorkerInfo(id=worker, num_workers=num_workers, seed=seed, dataset=subject.dataset)
    torch_worker._worker_info = info
    try:
        if subject.worker_init_fn:
            subject.worker_init_fn(worker)
        yield
    finally:
        torch_worker._worker_info, config["daemon"] = before


def take_private_positions(only: list[str] | None = None) -> None:
    """In a fork, give each inherited file a position of its own, so that reading it disturbs no other process."""
    for fd in isolation.files_being_read() if proc.HAS_PROC else ():
        with contextlib.suppress(OSError):
            if only is None or os.readlink(f"/proc/self/fd/{fd}") in only:
                isolation.give_own_position(fd)


def shut_down_workers(iterator: Any) -> None:
    if shut_down := getattr(iterator, "_shutdown_workers", None):
        with contextlib.suppress(RuntimeError):  # torch reports a worker that died earlier
            shut_down()
