"""Timing a loader under one setting, with its start-up apart from its steady state."""

from __future__ import annotations

import contextlib
import copy
import multiprocessing
import sys
import time
import warnings
from typing import Any

import psutil

from dlmagic.experiments.subject import subject_of, take_private_positions
from dlmagic.experiments.tune.trials import Setting, Trial
from dlmagic.introspect import arrays, frames, layout
from dlmagic.launch.fork import safety
from dlmagic.supervisor.processes import signal_name


def measure(loader: Any, setting: Setting, seconds: float, deadline: float) -> Trial:
    """With no workers it runs in a fork, or later workers would inherit its caches and open files."""
    if setting.workers or safety.why_not_fork():
        return _measure_here(loader, setting, seconds, deadline)

    def in_fork() -> None:
        take_private_positions()
        sender.send(_measure_here(loader, setting, seconds, deadline))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=in_fork)
    safety.pause_openmp()
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(max(0, deadline - time.monotonic()) + 1) else Trial()
    except EOFError:
        process.join(1)
        return Trial(error=f"its process died ({signal_name(process.exitcode) or process.exitcode})")
    finally:
        process.kill()
        process.join()
        receiver.close()


def _variant(loader: Any, setting: Setting, patience: float) -> Any:
    """A copy, so that a subclass keeps whatever it adds. DataLoader forbids some of these assignments."""
    variant, workers = copy.copy(loader), setting.workers
    vars(variant).update(
        num_workers=workers,
        prefetch_factor=setting.prefetch or None,
        # A stream may not be able to start again in the same worker.
        persistent_workers=bool(workers) and (loader.persistent_workers or not subject_of(loader).stream),
        timeout=patience if workers else 0,
        _iterator=None,
    )
    return variant


def _measure_here(loader: Any, setting: Setting, seconds: float, deadline: float) -> Trial:
    trial = Trial(*setting)
    watch = Stopwatch(_variant(loader, setting, max(1.0, deadline - time.monotonic())), trial, deadline)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of more workers than cores, which is being measured
            watch.run(seconds)
    except Exception as error:
        if time.monotonic() < deadline:  # else the budget ended it
            lines = frames.message_of(error).strip().splitlines() or [""]
            trial.error = lines[-1] if lines[0].startswith("Caught") else f"{type(error).__name__}: {lines[0]}"
    finally:
        watch.stop_workers()
    return trial


class Stopwatch:
    def __init__(self, loader: Any, trial: Trial, deadline: float) -> None:
        self._loader, self._trial, self._deadline = loader, trial, deadline
        self._iterator: Any = None
        self._round = max(1, trial.workers)  # batches arrive in bursts, one from each worker

    def run(self, seconds: float) -> None:
        trial, began = self._trial, time.monotonic()
        with contextlib.suppress(TypeError, NotImplementedError):
            trial.epoch_batches = len(self._loader)
        self._iterator = iter(self._loader)
        first = self._take(self._round)
        if not first:
            raise ValueError("the loader gives no batches")
        settled, cpu, steady = time.monotonic(), self._cpu_seconds(), 0
        ended = first < self._round
        while not ended and (not steady or time.monotonic() - settled < seconds) and time.monotonic() < self._deadline:
            count = self._take(self._round)
            steady, ended = steady + count, count < self._round
        now = time.monotonic()
        trial.cores_used = (self._cpu_seconds() - cpu) / max(now - settled, 1e-6)
        trial.rate = steady / (now - settled) if steady and not ended else (first + steady) / (now - began)
        self._read_memory()
        if ended and now < self._deadline:
            trial.epoch_batches = first + steady
            self._time_whole_epochs(max(seconds - (now - settled), 0))
        if trial.workers:
            batches, took = (first + steady, now - began) if ended else (first, settled - began)
            trial.startup = max(0.0, took - batches / trial.rate)

    def _time_whole_epochs(self, seconds: float) -> None:
        """An epoch too short to settle in is timed as a whole, with workers that are already running."""
        if subject_of(self._loader).stream and not self._loader.persistent_workers:
            return
        began, cpu, batches = time.monotonic(), self._cpu_seconds(), 0
        while (not batches or time.monotonic() - began < seconds) and time.monotonic() < self._deadline:
            self._iterator = iter(self._loader)
            if not (count := self._take(sys.maxsize)):
                return
            batches += count
        if batches:
            took = time.monotonic() - began
            self._trial.rate, self._trial.cores_used = batches / took, (self._cpu_seconds() - cpu) / took

    def _take(self, count: int) -> int:
        taken = 0
        for batch in self._iterator:
            taken += 1
            if not self._trial.batch_bytes:
                parts = (part for _, part in layout.flatten(batch) if arrays.is_array(part))
                self._trial.batch_bytes = max(1, sum(map(arrays.nbytes, parts)))
            if taken == count or time.monotonic() > self._deadline:
                break
        return taken

    def _workers(self) -> list[Any]:
        return list(getattr(self._iterator, "_workers", ()))

    def _cpu_seconds(self) -> float:
        total = time.process_time()
        for worker in self._workers():
            with contextlib.suppress(psutil.Error):
                total += sum(psutil.Process(worker.pid).cpu_times()[:2])
        return total

    def _read_memory(self) -> None:
        trial, workers = self._trial, self._workers()[:2]  # reading one can take 20 ms
        private = [size for worker in workers if (size := _own_memory(worker.pid))]
        each = sum(private) // len(private) if private else 0
        trial.memory = trial.workers * (each + trial.prefetch * trial.batch_bytes)

    def stop_workers(self) -> None:
        if shut_down := getattr(self._iterator, "_shutdown_workers", None):
            with contextlib.suppress(RuntimeError):  # torch reports a worker that died earlier
                shut_down()


def _own_memory(pid: int) -> int | None:
    """What one more worker would cost: not its share of the pages that it inherited."""
    with contextlib.suppress(psutil.Error, OSError):
        return int(psutil.Process(pid).memory_full_info().uss)
    return None
