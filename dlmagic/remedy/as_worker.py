"""Giving a process that torch did not start what a DataLoader worker has."""

from __future__ import annotations

import contextlib
import multiprocessing
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from dlmagic.launch import isolation
from dlmagic.probe import system


@contextlib.contextmanager
def as_worker(dataset: Any, worker: int, num_workers: int, seed: int) -> Iterator[None]:
    """Seeds the global generators as torch does, and makes get_worker_info() answer until the block ends."""
    import torch
    from torch.utils.data._utils import worker as torch_worker

    random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the kernel's GPUs
    np.random.seed(torch_worker._generate_state(seed - worker, worker))
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    before = torch_worker._worker_info, config.get("daemon", False)
    config["daemon"] = True  # a worker may not start processes
    torch_worker._worker_info = torch_worker.WorkerInfo(id=worker, num_workers=num_workers, seed=seed, dataset=dataset)
    try:
        yield
    finally:
        torch_worker._worker_info, config["daemon"] = before


def take_private_positions() -> None:
    """After a fork: reading an inherited file no longer moves its position in any other process."""
    for fd in isolation.files_being_read() if system.HAS_PROC else ():
        with contextlib.suppress(OSError):
            isolation.give_own_position(fd)
