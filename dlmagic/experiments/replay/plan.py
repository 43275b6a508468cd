"""What to fetch, and from which generator states, for a failure to happen again."""

from __future__ import annotations

import base64
import pickle
from dataclasses import dataclass

from dlmagic.errors import Refusal
from dlmagic.probe.checks.snapshots import Snapshot
from dlmagic.record.model import Loader, Worker
from dlmagic.session import LastRun

_REPLAYABLE = ("init", "iter", "fetch", "collate")
_LONGEST_HISTORY = 2048  # samples that are fetched again to bring the generators to where they were
_ATTEMPTS = 20  # where those states are unknown
_ANY_SEED = 2**62 + 1  # as large as torch's, since some code fails on that


@dataclass
class Plan:
    snapshot: Snapshot
    what: str  # such as "sample 7"
    index: int | str | None = None
    batch_size: int | None = 1
    drop_last: bool = False
    exact: bool = True  # the generators will be in the states that they were in
    fatal: bool = False  # it crashed or hung, so it must not run in the kernel
    expected: str = ""  # the type of its error


def of_sample(index: int, fatal: bool, loader: Loader | None = None) -> Plan:
    """One sample by itself, in a worker that has just started."""
    if loader and loader.stream:
        raise Refusal(f"{loader.name} reads a stream, which has no indices. Use %dlreplay without one.")
    workers = loader.settings.get("num_workers", 0) if loader else 1
    seed = _seed(loader, 0) if loader else None
    snapshot = Snapshot({}, [[index]], 0, 0 if workers else None, workers, seed or _ANY_SEED)
    plan = Plan(snapshot, f"sample {index}", index, exact=False, fatal=fatal)
    if loader and not loader.settings.get("auto_collation", True):
        snapshot.batches, plan.batch_size = [index], None
    return plan


def of_failure(memory: LastRun) -> tuple[Loader, Plan] | None:
    loaders = sorted(memory.run.loaders, key=lambda loader: not loader.fatal)
    raised = memory.raised
    for loader in loaders:
        failures = [loader.failure, *(worker.failure for worker in loader.workers)]
        if raised and raised.failure.phase in _REPLAYABLE and any(each is raised.failure for each in failures):
            return loader, _of_error(memory, loader)
        if deaths := _deaths(memory, loader):
            return loader, _of_death(loader, *deaths[0])
    return None


def fatal_indices(memory: LastRun, loader: Loader) -> set[int | str]:
    return {index for _, index in _deaths(memory, loader)}


def _deaths(memory: LastRun, loader: Loader) -> list[tuple[Worker | None, int | str]]:
    """Who died or got stuck on which sample. Workers that died come first."""
    stuck = memory.run.status in ("timeout", "interrupted", "crashed", "failed") and loader.fatal
    if not loader.workers:
        ended = stuck and memory.run.status != "failed"
        return [(None, loader.last_index)] if ended and loader.last_index is not None else []
    busy = [worker for worker in loader.workers if worker.phase in ("fetch", "collate")]
    dead = [worker for worker in busy if worker.status in ("crashed", "killed", "exited")]
    stalled = [worker for worker in busy if stuck and worker.stall and worker.stall.seconds >= 0.5]
    stalled.sort(key=lambda worker: -worker.stall.seconds if worker.stall else 0)
    return [(worker, worker.last_index) for worker in dead + stalled if worker.last_index is not None]


def _of_error(memory: LastRun, loader: Loader) -> Plan:
    assert memory.raised
    raised, failure = memory.raised, memory.raised.failure
    index = failure.sample.index if failure.sample else None
    what = {"init": "worker_init_fn", "iter": "the start of the stream", "collate": "the batch that failed"}
    plan = _plan(loader, raised.worker, what.get(failure.phase, "the batch that failed"))
    plan.expected, plan.index = failure.error.type, index
    plan.what = f"sample {index}" if failure.sample else plan.what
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
    """A dead process sends no snapshot. Its seed is known, and so is its work where the order is fixed."""
    if not isinstance(index, int):
        raise Refusal(f"Only whole-number indices can be replayed after a crash or a hang, not {index}.")
    plan = _plan(loader, worker.id if worker else None, f"sample {index}")
    plan.index, plan.fatal = index, True
    snapshot, size = plan.snapshot, plan.batch_size or 1
    stride = size * max(1, snapshot.num_workers)
    plan.exact = worker is not None and snapshot.seed != _ANY_SEED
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


def _plan(loader: Loader, worker: int | None, what: str) -> Plan:
    settings = loader.settings
    snapshot = Snapshot({}, [], 0, worker, settings.get("num_workers", 0), _seed(loader, worker or 0) or _ANY_SEED)
    batch_size = (settings.get("batch_size") or 1) if settings.get("auto_collation", True) else None
    return Plan(snapshot, what, batch_size=batch_size, drop_last=bool(settings.get("drop_last")))


def _seed(loader: Loader, worker: int) -> int | None:
    """Workers' seeds are consecutive, so any that reported in the last epoch gives them all."""
    shares = loader.passes[-1].shares if loader.passes else []
    return next((int(s.seed) - s.worker + worker for s in shares if s.seed and s.worker is not None), None)
