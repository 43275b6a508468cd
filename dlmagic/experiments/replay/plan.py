"""A plan says what to fetch, from which generator states, for a failure to recur. `fetch` carries it out."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dlmagic.errors import LaunchError, Refusal
from dlmagic.experiments.pool import Send
from dlmagic.experiments.subject import Subject, as_worker, subject_of, take_private_positions
from dlmagic.introspect import generators
from dlmagic.probe.checks.snapshots import ANY_SEED, Snapshot
from dlmagic.record.faults import Phase
from dlmagic.record.model import Loader, Worker
from dlmagic.session import LastRun
from dlmagic.transport.events import Failed

_REPLAYABLE: tuple[Phase, ...] = ("init", "iter", "fetch", "collate")
_WITHOUT_A_SAMPLE: dict[Phase, str] = {"init": "worker_init_fn", "iter": "the start of the stream"}
_LONGEST_HISTORY = 2048  # samples that are fetched again to bring the generators to where they were
_ATTEMPTS = 20  # where those states are unknown


@dataclass
class Plan:
    snapshot: Snapshot
    what: str  # such as "sample 7"
    index: int | str | None
    batch_size: int | None
    drop_last: bool
    exact: bool = True  # the generators will be in the states that they were in
    fatal: bool = False  # it crashed or hung, so it must not run in the kernel
    expected: str = ""  # the type of its error


def of_sample(index: int, fatal: bool, loader: Loader | None = None) -> Plan:
    """Plan to fetch one sample by itself, as a worker that has just started."""
    if loader and loader.stream:
        raise Refusal(f"{loader.name} reads a stream, which has no indices. Use %dlreplay without one.")
    loader = loader or Loader(settings={"num_workers": 1})
    plan = _plan(loader, 0 if loader.settings.get("num_workers") else None, f"sample {index}", index)
    plan.snapshot.batches, plan.exact, plan.fatal = [[index] if plan.batch_size else index], False, fatal
    return plan


def of_failure(last: LastRun) -> tuple[Loader, Plan] | None:
    """The loader whose fetch failed in that run, and a plan to repeat the fetch."""
    loaders = sorted(last.run.loaders, key=lambda loader: not loader.fatal)
    raised = last.raised
    for loader in loaders:
        failures = [loader.failure, *(worker.failure for worker in loader.workers)]
        if raised and raised.failure.phase in _REPLAYABLE and any(each is raised.failure for each in failures):
            return loader, _of_error(raised, loader)
        if dead := deaths(last, loader):
            return loader, _of_death(loader, *dead[0])
    return None


def deaths(last: LastRun, loader: Loader) -> list[tuple[Worker | None, int | str]]:
    """The workers that died, then those that got stuck, each with its sample. None is the loop's own process."""
    stuck = last.run.status in ("timeout", "interrupted", "crashed", "failed") and loader.fatal
    if not loader.workers:
        ended = stuck and last.run.status != "failed"
        return [(None, loader.last_index)] if ended and loader.last_index is not None else []
    busy = [worker for worker in loader.workers if worker.phase in ("fetch", "collate")]
    dead = [worker for worker in busy if worker.status in ("crashed", "killed", "exited")]
    stalled = [worker for worker in busy if stuck and worker.stall and worker.stall.seconds >= 0.5]
    stalled.sort(key=lambda worker: -worker.stall.seconds if worker.stall else 0)
    return [(worker, worker.last_index) for worker in dead + stalled if worker.last_index is not None]


def _of_error(raised: Failed, loader: Loader) -> Plan:
    failure = raised.failure
    index = failure.sample.index if failure.sample else None
    what = f"sample {index}" if failure.sample else _WITHOUT_A_SAMPLE.get(failure.phase, "the batch that failed")
    plan = _plan(loader, raised.worker, what, index)
    plan.expected = failure.error.type
    if raised.snapshot:  # made by this very run, in a process of ours
        plan.snapshot = pickle.loads(base64.b64decode(raised.snapshot))
    elif failure.phase in ("fetch", "collate") and not loader.stream:
        if not all(type(each) is int for each in failure.batch):
            raise Refusal(
                "That batch's indices cannot be copied from its worker. Rerun with --workers 0 --launch kernel."
            )
        plan.snapshot.batches, plan.exact = [failure.batch] if plan.batch_size else failure.batch[:1], False
    elif failure.phase != "init":
        plan.snapshot.batches = [None]
    return plan


def _of_death(loader: Loader, worker: Worker | None, index: int | str) -> Plan:
    """Plan for a crash or a hang, which leaves no snapshot: from the worker's seed, where the order is fixed."""
    if not isinstance(index, int):
        raise Refusal(f"Only whole-number indices can be replayed after a crash or a hang, not {index}.")
    plan = _plan(loader, worker.id if worker else None, f"sample {index}", index)
    plan.fatal = True
    snapshot, size = plan.snapshot, plan.batch_size or 1
    stride = size * max(1, snapshot.num_workers)
    plan.exact = worker is not None and snapshot.seed != ANY_SEED
    plan.exact &= not (loader.settings.get("persistent_workers") and loader.epochs > 1)
    if loader.stream:
        snapshot.batches, snapshot.skipped = [None], index // size
    elif (
        plan.exact
        and loader.settings.get("sampler") == "SequentialSampler"
        and index * size < _LONGEST_HISTORY * stride
    ):
        starts = range((snapshot.worker or 0) * size, index + 1, stride)
        snapshot.batches = [list(range(n, min(n + size, index + 1))) if plan.batch_size else n for n in starts]
    else:
        snapshot.batches, plan.exact = [[index] if plan.batch_size else index] * _ATTEMPTS, False
    return plan


def _plan(loader: Loader, worker: int | None, what: str, index: int | str | None) -> Plan:
    settings, seed = loader.settings, loader.passes[-1].seed_of(worker) if loader.passes else None
    snapshot = Snapshot({}, [], 0, worker, settings.get("num_workers", 0), ANY_SEED if seed is None else seed)
    batch_size = (settings.get("batch_size") or 1) if settings.get("auto_collation", True) else None
    return Plan(snapshot, what, index, batch_size, bool(settings.get("drop_last")))


def _batches(subject: Subject, plan: Plan) -> Iterator[Any]:
    import torch
    from torch.utils.data import DataLoader

    snapshot = plan.snapshot
    common = {"collate_fn": subject.collate_fn, "generator": torch.Generator()}  # or it would draw from the global one
    if subject.stream:
        loader = DataLoader(subject.dataset, batch_size=plan.batch_size, drop_last=plan.drop_last, **common)
    elif plan.batch_size:
        loader = DataLoader(subject.dataset, batch_sampler=snapshot.batches, **common)
    else:
        loader = DataLoader(subject.dataset, batch_size=None, sampler=snapshot.batches, **common)
    return itertools.islice(loader, len(snapshot.batches) + snapshot.skipped) if snapshot.batches else iter(())


def fetch(subject: Subject, plan: Plan) -> Any:
    """Fetch the plan's batches from its generator states, and return the last. The states are then restored."""
    snapshot = plan.snapshot
    with contextlib.ExitStack() as restore:
        for generator in subject.generators().values():
            restore.callback(generators.set_state, generator, generators.get_state(generator))
        if snapshot.worker is not None:
            # A shard or a handle that one worker sets up must not reach every later worker.
            attributes = getattr(subject.dataset, "__dict__", {})
            restore.callback(attributes.update, dict(attributes))
            restore.callback(attributes.clear)
            restore.enter_context(as_worker(subject, snapshot.worker, snapshot.num_workers, snapshot.seed or 0))
        if snapshot.states.keys() - subject.generators().keys():  # the worker made one on first use
            with contextlib.suppress(Exception):
                next(_batches(subject, plan))
        subject.set_states(snapshot.states)
        batch = None
        for batch in _batches(subject, plan):  # noqa: B007
            pass
        return batch


def in_samples(plan: Plan) -> Snapshot:
    snapshot = plan.snapshot.in_samples(bool(plan.batch_size))
    if plan.fatal and not plan.exact:  # these are only attempts
        del snapshot.batches[:-1]
    return snapshot


def lead_up_to(subject: Subject, snapshot: Snapshot) -> list[Any]:
    """Fetch what came before the failed batch, from the generators' states at that time. Returns its indices."""
    subject.set_states(snapshot.states)
    for batch in snapshot.batches[:-1]:
        with contextlib.suppress(Exception):  # a loop may have gone on after it
            samples = [*map(subject.fetch, batch)]
            if subject.collate_fn:
                subject.collate_fn(samples if subject.batch_size else samples[0])
    return snapshot.batches[-1] if snapshot.batches else []


def fetch_in_subprocess(value: Any, send: Send[None], plan: Plan, kernel: int) -> None:
    if os.getpid() == kernel:
        raise LaunchError("it needs a subprocess, since it could end the kernel, and none can be started here")
    take_private_positions()
    fetch(subject_of(value), plan)
