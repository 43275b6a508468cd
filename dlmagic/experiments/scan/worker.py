"""A scan's worker. It keeps its place in shared memory, so that its death names the sample."""

from __future__ import annotations

import contextlib
import faulthandler
import heapq
import os
import pickle
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from dlmagic.experiments.scan import forms
from dlmagic.experiments.subject import Subject, as_worker, take_private_positions
from dlmagic.introspect import frames
from dlmagic.probe import postmortem
from dlmagic.record import codec
from dlmagic.record.faults import innermost_user_frame
from dlmagic.system import streams
from dlmagic.system.patching import Patches

STARTING, IDLE = -2, -1  # in place of an index
SLOWEST = 5
_REPORT_SECONDS = 0.1  # also the most work that is done again after a crash
_PROMPT_FAULTS = 50
_SLOW_START = 0.05
_ERRORS_IN_A_ROW = 100  # of a stream, before it counts as broken


def fetch(dataset: Any, index: int) -> Any:
    """A batch of one, fetched in the way that a loader would."""
    many = getattr(dataset, "__getitems__", None)
    return many([index]) if many else [dataset[index]]


def describe(error: BaseException, kind: str) -> dict[str, Any]:
    """Cheap, since every sample may fail."""
    root = error
    for each in frames.chain(error):
        root = each
        if each.__cause__ is None:
            break
    stack = [frames.place_of(f.f_code, line) for f, line, _ in frames.traceback_frames(root.__traceback__)]
    outer = [frames.place_of(f.f_code, line) for f, line, _ in frames.traceback_frames(error.__traceback__)]
    where = innermost_user_frame(outer + stack) or (stack[-1] if stack else None)
    return {
        "kind": kind,
        "name": type(root).__name__,
        "message": frames.message_of(root)[:500],
        "where": codec.encode(where),
    }


class Tally:
    """What has been seen since the last report."""

    def __init__(self, subject: Subject, send: Callable[[Any], None]) -> None:
        self._subject, self._send = subject, send
        self._fault_count = self._fetched = 0
        self.slow_start: int | None = None
        self._clear()

    def _clear(self) -> None:
        self._forms: dict[forms.Form, list[int]] = defaultdict(list)
        self._faults: list[dict[str, Any]] = []
        self._times: list[tuple[float, int]] = []
        self.due = time.perf_counter() + _REPORT_SECONDS

    def add(self, index: int, batch: Any, seconds: float) -> None:
        self._fetched += 1
        if self._fetched > 1:  # a worker's first sample pays for imports and for opening files
            self._times.append((seconds, index))
        elif seconds > _SLOW_START and not self._subject.stream:
            self.slow_start = index
        form = forms.form_of(batch[0] if type(batch) is list and len(batch) == 1 else batch)
        if error := self._collate(batch):
            self.add_error(index, error, "collate", form[0].kind)
        else:
            self._forms[form].append(index)

    def time_again(self, index: int) -> None:
        """Tells a slow sample from a slow start."""
        self.slow_start, began = None, time.perf_counter()
        with contextlib.suppress(Exception):
            fetch(self._subject.dataset, index)
            self._times.append((time.perf_counter() - began, index))

    def _collate(self, batch: Any) -> Exception | None:
        collate_fn, size = self._subject.collate_fn, self._subject.batch_size
        if collate_fn is None:
            return None
        try:
            collate_fn(batch if size or type(batch) is not list else batch[0])
        except Exception as error:
            with contextlib.suppress(Exception):
                if size and size > 1:
                    collate_fn(batch[:1] * size)  # it may need a full batch
                    return None
            return error
        return None

    def add_error(self, index: int, error: BaseException, kind: str = "error", sample_type: str = "") -> None:
        fault = {**describe(error, kind), "index": index, "sample_type": sample_type}
        self._fault_count += 1
        if self._fault_count <= _PROMPT_FAULTS:  # the next sample may hang until the user interrupts
            self.due = 0.0
            fault["file"] = next(iter(postmortem.describe("fetch", error, None).files), "")
        self._faults.append(fault)

    def report(self, reached: int, **more: Any) -> None:
        self._send(
            {
                "reached": reached,
                "forms": list(self._forms.items()),
                "faults": self._faults,
                "slowest": heapq.nlargest(SLOWEST, self._times),
                "typical": sorted(self._times)[len(self._times) // 2][0] if self._times else None,
                **more,
            }
        )
        self._clear()
        with contextlib.suppress(OSError):
            os.ftruncate(2, 0)  # only the last words before a crash matter


def main(subject: Subject | bytes, number: int, crew_size: int, seed: int, link: Any, place: Any, log: str) -> None:
    _settle_in(log)
    try:
        if isinstance(subject, bytes):
            subject = pickle.loads(subject)
        else:
            take_private_positions()
        assert isinstance(subject, Subject)
        import torch

        torch.set_num_threads(1)
        with as_worker(subject.dataset, number, crew_size, seed):
            if subject.worker_init_fn:
                subject.worker_init_fn(number)
            _serve(subject, link, place)
    except BaseException as error:
        link.send({"unfit": describe(error, "error")})
    finally:
        os._exit(0)  # threads that the dataset started must not hold it up


def _settle_in(log: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    fd = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)
    streams.divert(streams.write_descriptor, Patches())
    faulthandler.enable(2, all_threads=False)
    if hasattr(faulthandler, "register"):  # a hung worker says where it is as it is ended
        faulthandler.register(signal.SIGTERM, 2, all_threads=False, chain=True)


def _serve(subject: Subject, link: Any, place: Any) -> None:
    tally, dataset, clock = Tally(subject, link.send), subject.dataset, time.perf_counter
    place.value = IDLE
    while task := link.recv():
        if "pair" in task:
            place.value = task["pair"][1]
            link.send({"tolerated": _batch_together(subject, *task["pair"]), "index": place.value, "finished": True})
        elif subject.stream:
            _read_stream(dataset, task["stop"], tally, place)
        else:
            for index in range(task["start"], task["stop"]):
                place.value, began = index, clock()
                try:
                    batch = fetch(dataset, index)
                except BaseException as error:
                    tally.add_error(index, error)
                else:
                    tally.add(index, batch, clock() - began)
                if tally.slow_start is not None:
                    tally.report(index + 1)
                    place.value = IDLE  # so that the second fetch is neither blamed nor timed out
                    tally.time_again(index)
                if clock() > tally.due:
                    tally.report(index + 1)
            tally.report(task["stop"], finished=True)
        place.value = IDLE


def _read_stream(dataset: Any, limit: int, tally: Tally, place: Any) -> None:
    place.value = STARTING
    samples, errors, ending, reached = iter(dataset), 0, "limit", limit
    for position in range(limit):
        place.value, began = position, time.perf_counter()
        try:
            sample = next(samples)
        except StopIteration:
            ending, reached = "error" if errors else "end", position
            break
        except BaseException as error:
            tally.add_error(position, error)
            errors += 1
            if errors == _ERRORS_IN_A_ROW:
                ending, reached = "error", position + 1
                break
        else:
            errors = 0
            tally.add(position, [sample], time.perf_counter() - began)
        if time.perf_counter() > tally.due:
            tally.report(position + 1)
    tally.report(reached, finished=True, ending=ending)


def _batch_together(subject: Subject, usual: int, odd: int) -> bool:
    """Whether the user's collate_fn takes the odd sample among usual ones, both first and last."""

    def collates(*indices: int) -> bool:
        try:  # fetched anew each time, since collate_fn may change its samples
            subject.collate_fn([sample for index in indices for sample in fetch(subject.dataset, index)])
        except Exception:
            return False
        return True

    others = [usual] * (1 if collates(usual, usual) else (subject.batch_size or 2) - 1)
    return collates(*others, odd) and collates(odd, *others)
