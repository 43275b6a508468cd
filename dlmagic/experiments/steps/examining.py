"""What a trace does in its throwaway process: watch the samples, collate them, time them, and draw them again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import pickle
import statistics
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from dlmagic import wording
from dlmagic.experiments import pool
from dlmagic.experiments.pool import Fault
from dlmagic.experiments.steps import calls
from dlmagic.experiments.steps.calls import Call
from dlmagic.experiments.steps.notes import Notes
from dlmagic.experiments.steps.source import Request, Source
from dlmagic.experiments.steps.watcher import Watcher
from dlmagic.experiments.subject import Subject, as_worker
from dlmagic.introspect import arrays, drawing, frames, layout, origins, pipelines
from dlmagic.introspect.drawing.aids import Aids
from dlmagic.introspect.walk import Walk
from dlmagic.record.faults import Error
from dlmagic.record.model import Finding, internal_error
from dlmagic.record.samples import Drawing
from dlmagic.record.steps import Step
from dlmagic.system import proc, sandbox

_SIDE = 128
_STAGE_SECONDS = 1.5  # after which a stage takes no further sample
_TIMINGS, _MOST_TIMINGS = 7, 40
_LARGEST_SAMPLE = 256 << 20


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
    is_too_slow: bool = False  # to be fetched again
    cached_seconds: float | None = None  # of a further fetch, if that is far quicker than the first
    fault: Fault | None = None
    interrupted: bool = False
    bug: Finding | None = None


def examine(subject: Subject, sampler: Any, request: Request, scratch: str) -> Examination:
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
        pool.run(functools.partial(_work, subject, sampler, request, scratch), [range(1)], receive, request.timeout)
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


def _work(
    subject: Subject, sampler: Any, request: Request, scratch: str, steps: Iterator[int]
) -> Iterator[Examination]:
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
        examiner = _Examiner(subject, sampler, request)
        examiner.watch()
        examiner.found.is_watched = True
        pool.send_interim(examiner.found)
        sandbox.enter(scratch)  # the user has asked for one fetch of each, so the further ones must change no file
        slowest = max(each.watched_seconds for each in examiner.found.samples)
        examiner.found.is_too_slow = slowest > min(_STAGE_SECONDS, request.timeout / 3)
        stages = [] if examiner.found.is_too_slow else [examiner.time, examiner.draw_again]
        with contextlib.suppress(Exception):
            examiner.time_collation()
        for stage in stages:
            pool.send_interim(examiner.found)  # in case it crashes or hangs
            with contextlib.suppress(Exception):
                stage()
        yield examiner.found


class _Examiner:
    def __init__(self, subject: Subject, sampler: Any, request: Request) -> None:
        self.found = Examination()
        self._subject, self._request = subject, request
        self._source = Source(subject, request, sampler)
        self._collating: tuple[Any, bytes] = None, b""
        self._roots = {"dataset": subject.dataset, "collate_fn": subject.collate_fn}
        self._watched: list[tuple[Watcher, Any, dict[str, Any]]] = []  # each with its index and random state
        self._aids = Aids(Walk(self._roots), in_experiment=True)
        notebook = {name: value for name, value in vars(sys.modules["__main__"]).items() if not name.startswith("_")}
        self._aids.add_only_tokenizer(notebook)

    def _draw(self, parts: layout.Parts) -> list[Drawing]:
        return drawing.draw(parts, _SIDE, self._aids)

    def watch(self) -> None:
        samples, deadline = self.found.samples, perf_counter() + _STAGE_SECONDS
        indices, whole_batch = self._source.indices(), self._request.failure is not None
        for index in indices:
            plain, states = origins.plain_index(index), self._subject.states()
            pool.send_interim(plain)
            draw = self._draw if not samples or whole_batch else lambda parts: []
            watcher = Watcher(self._roots, self._subject.fetch_name(index), Notes(draw, _report))
            watcher.watch(functools.partial(self._source.prepare, index))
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
            self._collate([watcher.result for watcher, _, _ in self._watched], indices[: len(self._watched)])
        if whole_batch:  # of the samples that loaded, the one that was blamed
            keep = next((n for n, each in enumerate(samples) if each.index == self._request.index), 0)
            samples[:], self._watched = [samples[keep]], [self._watched[keep]]

    def _collate(self, samples: list[Any], taken: list[Any]) -> None:
        """A batch of these samples and of their neighbours."""
        subject, deadline, data = self._subject, perf_counter() + _STAGE_SECONDS, sys.modules["torch.utils.data"]
        size = len(samples) if self._request.failure else self._source.batch_size
        with contextlib.suppress(Exception):  # a neighbour's error is not this sample's
            for sample in itertools.islice(self._source.neighbours(taken), max(0, size - len(samples))):
                samples.append(sample)
                if perf_counter() > deadline:
                    break
        collate = subject.collate_fn or (data.default_collate if subject.batch_size else data.default_convert)
        batch = samples[:size] if subject.batch_size else samples[0]
        self._collating = collate, _pickled(batch)  # it may change them
        step = Watcher({}, pipelines.name_of(collate), Notes(report=_report)).watch_whole(collate, batch)
        self.found.collation, step.calls = step, len(samples[:size])
        if subject.batch_size:
            step.given = wording.counted(len(batch), "sample")

    def time_collation(self) -> None:
        """Its first call pays for what the new process has not touched yet."""
        step, (collate, pickled), deadline = self.found.collation, self._collating, perf_counter() + 0.3
        for _ in range(_TIMINGS):
            if step and pickled and not step.error and perf_counter() + step.seconds < deadline:
                batch, began = pickle.loads(pickled), perf_counter()
                collate(batch)
                step.seconds = min(step.seconds, perf_counter() - began)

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
                if not (times := watcher.time(functools.partial(self._source.restart, index), only)):
                    continue
                self._subject.set_states(states)
                fetch, began = self._source.restart(index), perf_counter()
                fetch()
                plain[n].append(perf_counter() - began)
                timed[n].append(times)
                pool.send_interim(None)
            if perf_counter() > deadline or not any(timed):
                break
            # torch's new threads often share a core at first, so a round that waited for one does not count.
            undisturbed += proc.scheduler_seconds(thread)[1] - queued < 0.1 * (perf_counter() - round_began)
        rank = min([_TIMINGS, *filter(None, map(len, timed))]) // 3  # other programs can only slow it down
        again = [sorted(each)[rank] for each in plain if each]
        # The first of several also pays for what is done once. One alone gets more leeway for that.
        first = statistics.median([each.watched_seconds for each in self.found.samples[1:] or self.found.samples])
        factor, margin = (3, 0.01) if self.found.samples[1:] else (10, 0.05)
        if again and first > factor * max(again) + margin:
            self.found.cached_seconds = statistics.mean(again)
            return
        for traced, (watcher, _, _), own, whole in zip(self.found.samples, self._watched, timed, plain, strict=False):
            if own:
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
