"""What a trace does in its throwaway process: watch the samples, collate them, time them, and draw them again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import pickle
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from dlmagic import wording
from dlmagic.experiments import pool
from dlmagic.experiments.pool import Fault
from dlmagic.experiments.replay import plan
from dlmagic.experiments.steps import calls
from dlmagic.experiments.steps.calls import Call
from dlmagic.experiments.steps.notes import Notes
from dlmagic.experiments.steps.watcher import Watcher
from dlmagic.experiments.subject import Subject, as_worker
from dlmagic.introspect import arrays, drawing, frames, layout, origins, pipelines
from dlmagic.introspect.drawing.aids import Aids
from dlmagic.introspect.walk import Walk
from dlmagic.probe.checks.snapshots import Snapshot
from dlmagic.record.faults import Error
from dlmagic.record.model import Finding, internal_error
from dlmagic.record.samples import Drawing
from dlmagic.record.steps import Step
from dlmagic.system import proc, sandbox

_SIDE = 128
_SEVERAL = 8
_STAGE_SECONDS = 1.5  # after which a stage takes no further sample
_TIMINGS, _MOST_TIMINGS = 7, 40
_LARGEST_SAMPLE = 256 << 20


@dataclass
class Request:
    index: Any = None  # None for several
    draws: int = 0
    states: dict[str, Any] = field(default_factory=dict)  # of the global generators; a fork reseeds `random`
    failure: Snapshot | None = None  # the worker's, whose batches lead up to a failure
    in_fetch: bool = False  # it was that index that failed, and not its batch
    in_worker: bool = False  # the loader's worker_init_fn must run first


@dataclass
class Traced:
    """One sample."""

    index: int | str
    steps: list[Step]
    error: Error | None = None
    drawings: list[Drawing] = field(default_factory=list)
    pickled: bytes = b""
    watched_seconds: float = 0.0  # its first fetch
    plain_seconds: float | None = None  # unwatched; None if the steps could not be timed again


@dataclass
class Examination:
    samples: list[Traced] = field(default_factory=list)
    collation: Step | None = None  # with the time of a whole batch, whose size is its `calls`
    draws: list[list[Drawing]] = field(default_factory=list)
    is_watched: bool = False  # all that is left is to time and draw them again
    fault: Fault | None = None
    interrupted: bool = False
    bug: Finding | None = None


def examine(subject: Subject, request: Request, timeout: float, scratch: str) -> Examination:
    """In the process that starts the throwaway one."""
    found, begun, indices = Examination(), dict[int, Call](), list[int | str]()

    def receive(message: Examination | Call | Fault | int | str | None) -> None:
        nonlocal found
        if isinstance(message, Call):
            begun[message.number] = message
        elif isinstance(message, Fault):
            found.fault = message
        elif isinstance(message, Examination):
            found = message
            begun.clear()
        elif message is not None:  # which is only a sign of life
            indices.append(message)

    try:
        pool.run(functools.partial(_work, subject, request, scratch), [range(1)], receive, timeout)
    except KeyboardInterrupt:
        found.interrupted = True
    if begun and not found.is_watched:
        ending = f"{found.fault.kind}: {found.fault.name}" if found.fault else "interrupted"
        steps = calls.cut_short(begun, ending, found.fault.where if found.fault else None)
        if len(indices) > len(found.samples):
            found.samples = [Traced(indices[-1], steps)]
        else:
            found.collation = dataclasses.replace(steps[0], calls=1, is_own_code=False)
    return found


def _work(subject: Subject, request: Request, scratch: str, steps: Iterator[int]) -> Iterator[Examination]:
    next(steps)
    if proc.HAS_PROC:
        sandbox.copy_shared_memory()
    failure = request.failure
    with contextlib.ExitStack() as set_up:
        if failure and failure.worker is not None:
            set_up.enter_context(as_worker(subject, failure.worker, failure.num_workers, failure.seed or 0))
        elif request.in_worker:
            set_up.enter_context(as_worker(subject, 0, 1, 0))
        if request.in_worker or (failure and failure.worker is not None):
            sys.modules["torch"].set_num_threads(1)
        if not failure:
            subject.set_states(request.states)
        examiner = _Examiner(subject, request)
        examiner.watch()
        examiner.found.is_watched = True
        pool.send_interim(examiner.found)
        sandbox.enter(scratch)  # the user has asked for one fetch of each, so the further ones must change no file
        with contextlib.suppress(Exception):
            examiner.time()
        pool.send_interim(examiner.found)
        with contextlib.suppress(Exception):
            examiner.draw_again()
        yield examiner.found


class _Examiner:
    def __init__(self, subject: Subject, request: Request) -> None:
        self.found = Examination()
        self._subject, self._request = subject, request
        self._roots = {"dataset": subject.dataset, "collate_fn": subject.collate_fn}
        self._watched: list[tuple[Watcher, Any, dict[str, Any]]] = []  # each with its index and random state
        self._aids = Aids(Walk(self._roots), in_experiment=True)
        notebook = {name: value for name, value in vars(sys.modules["__main__"]).items() if not name.startswith("_")}
        self._aids.add_only_tokenizer(notebook)

    def _draw(self, parts: layout.Parts) -> list[Drawing]:
        return drawing.draw(parts, _SIDE, self._aids)

    def _indices(self) -> list[Any]:
        subject, request = self._subject, self._request
        if request.failure:
            if subject.stream:
                return [request.index or 0]
            batch = plan.lead_up_to(subject, request.failure)
            plain = [*map(origins.plain_index, batch)]
            for index in batch[: plain.index(request.index)] if request.in_fetch and request.index in plain else ():
                subject.fetch(index)
            return [batch[plain.index(request.index)]] if request.in_fetch and request.index in plain else batch
        if request.index is not None:
            return [request.index]
        length = None if subject.stream else subject.length
        return sorted({n * length // _SEVERAL for n in range(_SEVERAL)}) if length else list(range(_SEVERAL))

    def watch(self) -> None:
        samples, deadline, indices = self.found.samples, perf_counter() + _STAGE_SECONDS, self._indices()
        whole_batch = self._request.failure is not None
        for index in indices:
            plain, states = origins.plain_index(index), self._subject.states()
            pool.send_interim(plain)
            draw = self._draw if not samples or whole_batch else lambda parts: []
            watcher = Watcher(self._roots, self._subject.fetch_name(index), Notes(draw, _report))
            watcher.watch(functools.partial(self._subject.prepare, index))
            if samples and isinstance(watcher.error, StopIteration):
                break
            traced = Traced(plain, calls.steps_of(watcher.root), drawings=watcher.root.step.drawings)
            traced.watched_seconds = watcher.root.step.seconds
            if watcher.notes.bug:
                self.found.bug = internal_error("Describing a step", watcher.notes.bug)
            if watcher.error:
                traced.error, samples[:], self._watched = frames.describe_error(watcher.error), [traced], []
                return
            traced.pickled = b"" if samples and not whole_batch else _pickled(watcher.result)
            samples.append(traced)
            self._watched.append((watcher, index, states))
            pool.send_interim(self.found)
            if perf_counter() > deadline and not whole_batch:
                break
        if self._subject.is_loader or (whole_batch and len(indices) > 1):
            self._collate([watcher.result for watcher, _, _ in self._watched], indices[0])
        if whole_batch:  # of the samples that loaded, the one that was blamed
            keep = next((n for n, each in enumerate(samples) if each.index == self._request.index), 0)
            samples[:], self._watched = [samples[keep]], [self._watched[keep]]

    def _collate(self, samples: list[Any], first: Any) -> None:
        """A batch of these samples and of those after the first."""
        subject, deadline = self._subject, perf_counter() + _STAGE_SECONDS
        size, data = len(samples) if self._request.failure else subject.batch_size or 1, sys.modules["torch.utils.data"]
        if len(samples) < size and type(first) is int and not self._request.failure:
            taken = {index for _, index, _ in self._watched}
            with contextlib.suppress(Exception):  # a neighbour's error is not this sample's
                others = itertools.islice(subject.dataset, size) if subject.stream else None
                later = (
                    (first + n) % (subject.length or sys.maxsize) for n in range(min(size, subject.length or size))
                )
                for sample in others or (subject.fetch(index) for index in later if index not in taken):
                    samples.append(sample)
                    if len(samples) == size or perf_counter() > deadline:
                        break
        collate = subject.collate_fn or (data.default_collate if subject.batch_size else data.default_convert)
        batch = samples[:size] if subject.batch_size else samples[0]
        self.found.collation = Watcher({}, pipelines.name_of(collate), Notes(report=_report)).watch_whole(
            collate, batch
        )
        self.found.collation.calls = len(samples[:size])
        if subject.batch_size:
            self.found.collation.given = wording.counted(len(batch), "sample")

    def time(self) -> None:
        """Each sample in turn, plainly and with its steps timed, so that both meet the same caches and load."""
        only = frozenset(call.site for each in self._watched for call in calls.shown(each[0].root) if call.site)
        deadline = perf_counter() + _STAGE_SECONDS
        plain, timed = ([list[Any]() for _ in self._watched] for _ in range(2))
        undisturbed, thread = 0, threading.get_native_id()
        while undisturbed < _TIMINGS and max(map(len, timed), default=0) < _MOST_TIMINGS:
            round_began, queued = perf_counter(), proc.scheduler_seconds(thread)[1]
            for n, (watcher, index, states) in enumerate(self._watched):
                self._subject.set_states(states)
                if not (times := watcher.time(functools.partial(self._subject.prepare, index), only)):
                    continue
                self._subject.set_states(states)
                fetch, began = self._subject.prepare(index), perf_counter()
                fetch()
                plain[n].append(perf_counter() - began)
                timed[n].append(times)
                pool.send_interim(None)
            if perf_counter() > deadline or not any(timed):
                break
            # torch's new threads often share a core at first, so a round that waited for one does not count.
            undisturbed += proc.scheduler_seconds(thread)[1] - queued < 0.1 * (perf_counter() - round_began)
        for traced, (watcher, _, _), own, whole in zip(self.found.samples, self._watched, timed, plain, strict=False):
            if own:
                rank = min(len(own), _TIMINGS) // 3  # other programs can only slow it down
                watcher.root.times = sorted(own)[rank]
                traced.steps, traced.plain_seconds = calls.steps_of(watcher.root), sorted(whole)[rank]

    def draw_again(self) -> None:
        """From other random states. A stream's first sample may be another each time, which is no augmentation."""
        if self._subject.stream or not self._watched or not self.found.samples[0].drawings:
            return
        _, index, states = self._watched[0]
        self._subject.set_states(states)
        self._subject.fetch(index)
        deadline = perf_counter() + _STAGE_SECONDS * self._request.draws / 4
        while len(self.found.draws) < self._request.draws and perf_counter() < deadline:
            self.found.draws.append(self._draw(layout.flatten(self._subject.fetch(index))))
            pool.send_interim(None)


def _report(call: Call) -> None:
    pool.send_interim(dataclasses.replace(call, children={}))


class _SamplePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A row of a tensor would take the whole table with it."""
        storage = arrays.storage_of(value) if arrays.is_tensor(value) else None
        if storage is not None and storage.nbytes() > 2 * arrays.nbytes(value):
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def _pickled(sample: Any) -> bytes:
    file = io.BytesIO()
    with contextlib.suppress(Exception):
        _SamplePickler(file).dump(sample)
        return file.getvalue() if file.tell() <= _LARGEST_SAMPLE else b""
    return b""
