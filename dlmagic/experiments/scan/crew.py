"""The job that a scan launches: it hands out ranges of indices, and replaces workers that crash or hang."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from typing import Any

from dlmagic.experiments.scan import worker
from dlmagic.experiments.subject import Subject, subject_of
from dlmagic.launch.cell import emit
from dlmagic.launch.fork import safety
from dlmagic.launch.pickling.definitions import DefinitionPickler
from dlmagic.record import codec
from dlmagic.record.faults import innermost_user_frame
from dlmagic.supervisor.dumps import Dump
from dlmagic.supervisor.processes import signal_name

Task = dict[str, Any]  # {"start", "stop"} or {"pair"}
_LARGEST_RANGE = 4096
_START_SECONDS = 120.0


def scan(value: Any, stop: int, workers: int, timeout: float) -> None:
    subject = subject_of(value)
    _work(subject, [{"start": 0, "stop": stop}], workers, timeout)


def try_pairs(value: Any, pairs: list[list[int]], workers: int, timeout: float) -> None:
    _work(subject_of(value), [{"pair": pair} for pair in pairs], workers, timeout)


def _work(subject: Subject, tasks: list[Task], workers: int, timeout: float) -> None:
    # In multiprocessing's folder, which the launch removes even if this process is killed.
    with tempfile.TemporaryDirectory(dir=multiprocessing.util.get_temp_dir()) as folder:
        crew = Crew(subject, tasks, workers, timeout, Path(folder))
        try:
            crew.run()
        finally:
            for hand in list(crew.hands.values()):
                hand.end()


class Hand:
    """One worker process, as its parent sees it."""

    def __init__(
        self, context: Any, payload: Subject | bytes, number: int, crew_size: int, seed: int, log: Path
    ) -> None:
        self.log = log
        self.task: Task | None = None
        self.place = context.RawValue("q", worker.STARTING)
        self.link, far_end = context.Pipe()
        arguments = (payload, number, crew_size, seed, far_end, self.place, str(log))
        self.process = context.Process(target=worker.main, args=arguments, daemon=True)
        self.process.start()
        far_end.close()
        self._seen = worker.STARTING, time.monotonic()

    def give(self, task: Task) -> None:
        self.task, self._seen = task, (self.place.value, time.monotonic())
        with contextlib.suppress(OSError):  # its death is noticed in the next round
            self.link.send(task)

    def seconds_in_place(self) -> float:
        if self.place.value != self._seen[0]:
            self._seen = self.place.value, time.monotonic()
        return time.monotonic() - self._seen[1]

    def end(self) -> None:
        self.process.kill()
        self.process.join(2)
        self.link.close()


class Crew:
    def __init__(self, subject: Subject, tasks: list[Task], size: int, timeout: float, folder: Path) -> None:
        import torch

        self.hands: dict[int, Hand] = {}
        self._subject, self._tasks, self._size = subject, deque(tasks), size
        self._timeout, self._folder = timeout, folder
        self._context = subject.context or multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._forks = self._context.get_start_method() == "fork"
        self._cargo = subject if self._forks else _pickled(subject)
        self._seed = torch.initial_seed() % 2**62  # read, not drawn: this may be the kernel
        self._stopped = False

    def run(self) -> None:
        while not self._stopped and (self._tasks or any(hand.task for hand in self.hands.values())):
            for number in range(self._size):
                if self._tasks and not (number in self.hands and self.hands[number].task):
                    (self.hands.get(number) or self._hire(number)).give(self._next_task())
            waitable = [each for hand in self.hands.values() for each in (hand.link, hand.process.sentinel)]
            multiprocessing.connection.wait(waitable, min(0.1, self._timeout / 4))
            for number in list(self.hands):
                self._attend(number)

    def _hire(self, number: int) -> Hand:
        if self._forks and sys.platform == "linux":
            safety.pause_openmp()
        self._seed += 1
        log = self._folder / str(number)
        hand = Hand(self._context, self._cargo, number, self._size, self._seed + self._size, log)
        self.hands[number] = hand
        return hand

    def _next_task(self) -> Task:
        """Ranges shrink towards the end, so that the workers finish together."""
        task = self._tasks.popleft()
        if "pair" in task or self._subject.stream:
            return task
        cut = task["start"] + min(_LARGEST_RANGE, (task["stop"] - task["start"]) // (3 * self._size) + 1)
        if cut < task["stop"]:
            self._tasks.appendleft({"start": cut, "stop": task["stop"]})
        return {"start": task["start"], "stop": cut}

    def _attend(self, number: int) -> None:
        hand = self.hands[number]
        alive = hand.process.is_alive()  # asked first, so that all that it sent is read before its death counts
        self._read(hand)
        limit = self._timeout if hand.place.value >= 0 else max(self._timeout, _START_SECONDS)
        hung = bool(alive and hand.task and hand.seconds_in_place() > limit)
        if self._stopped or (alive and not hung):
            return
        index = hand.place.value
        if hung:
            hand.process.terminate()
            hand.process.join(0.5)
        hand.end()
        del self.hands[number]
        if hand.task:
            self._blame(hand, hand.task, index, self._cause(hand, hung, limit))

    def _read(self, hand: Hand) -> None:
        with contextlib.suppress(EOFError, OSError):
            while hand.link.poll():
                report = hand.link.recv()
                self._stopped |= "unfit" in report
                if report.get("finished"):
                    hand.task = None
                elif hand.task and "reached" in report:
                    hand.task["start"] = report["reached"]
                emit(report)

    def _cause(self, hand: Hand, hung: bool, limit: float) -> dict[str, Any]:
        dump, lines = Dump(), _tail(hand.log)
        for line in lines:
            dump.add(line)
        where = codec.encode(innermost_user_frame(dump.frames) or (dump.frames[-1] if dump.frames else None))
        if hung:
            return {"kind": "hang", "name": f"no result within {limit:g} s", "message": "", "where": where}
        fatal = next((n for n, line in enumerate(lines) if line.startswith("Fatal Python error")), len(lines))
        last_words = next((line.strip() for line in reversed(lines[:fatal]) if line.strip()), "")
        name = signal_name(hand.process.exitcode) or f"exit code {hand.process.exitcode}"
        return {"kind": "crash", "name": name, "message": last_words[:300], "where": where}

    def _blame(self, hand: Hand, task: Task, index: int, cause: dict[str, Any]) -> None:
        if index == worker.STARTING:
            self._stopped = True
            emit({"unfit": cause})
        elif "pair" in task:
            emit({"tolerated": False, "index": task["pair"][1]})
        elif self._subject.stream:
            emit({"faults": [{**cause, "index": index}], "ending": "death"})
        elif not task["start"] <= index < task["stop"]:  # it died between samples
            self._tasks.extendleft([task] * (task["start"] < task["stop"]))
        else:
            emit({"faults": [{**cause, "index": index}]})
            # What it had fetched and not yet reported died with it.
            for start, stop in ((index + 1, task["stop"]), (task["start"], index)):
                if start < stop:
                    self._tasks.appendleft({"start": start, "stop": stop})


def _pickled(subject: Subject) -> bytes:
    """For a spawned worker, with the notebook's definitions."""
    file = io.BytesIO()
    DefinitionPickler(file, vars(sys.modules["__main__"])).dump(subject)
    return file.getvalue()


def _tail(log: Path) -> list[str]:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 32_000))
        return file.read().decode(errors="replace").splitlines()
    return []
