"""One watched process, and the parts of the record that it fills in."""

from __future__ import annotations

import codecs
import signal
from dataclasses import dataclass, field
from typing import Any

from dlmagic.launch.dumps import Dump
from dlmagic.record import bounded, codec, page, secrets
from dlmagic.record.bounded import HeadAndTail
from dlmagic.record.events import Event
from dlmagic.record.faults import Failure, Stall, format_frames
from dlmagic.record.model import Process, Worker
from dlmagic.record.page import Page
from dlmagic.record.timing import Gauge, Lane

STREAM_KEEP = 16_000
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")
_WINDOWS_FAULTS = {0xC0000005: "SIGSEGV", 0xC00000FD: "SIGSEGV", 0xC0000006: "SIGBUS", 0xC0000409: "SIGABRT"}
_RECENT_FAILURES = 16
_MOST_CREWS = 64


def signal_name(exit_code: int | None) -> str | None:
    if exit_code is None or exit_code >= 0:
        return _WINDOWS_FAULTS.get(exit_code or 0)
    try:
        return signal.Signals(-exit_code).name
    except ValueError:
        return f"signal {-exit_code}"


@dataclass
class Raised:
    """A failure, with what is needed to raise it again or replay it."""

    failure: Failure
    exception: dict[str, Any] = field(default_factory=dict)
    snapshot: str = ""
    worker: int | None = None


class Streams:
    def __init__(self) -> None:
        self.texts = {1: HeadAndTail(STREAM_KEEP), 2: HeadAndTail(STREAM_KEEP)}
        self.changed = False

    def write_to(self, process: Process, keep: int | None = None) -> None:
        process.stdout, process.stderr = (secrets.mask(text.text(keep)) for text in self.texts.values())
        self.changed = False


class Member:
    def __init__(self, process: Process, streams: Streams) -> None:
        self.process = process
        self.streams = streams
        self.page = Page.private()
        self.connected = self.left = False
        self.answered = 0  # the last request for its stack
        self.frozen = False  # dlmagic is ending it, so what happens to it now says nothing about the loader
        self.silence = 0.0  # seconds since its pulse last ran
        self._dump = Dump()
        self._decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in (1, 2)}

    def add_output(self, fd: int, data: bytes) -> str:
        text = self._decoders[fd].decode(data, final=not data)
        self.streams.texts[fd].add(text)
        self.streams.changed = True
        return text

    def on_process(self, event: Event) -> None:
        if not self.frozen or "fds" in event:
            codec.update(self.process, event)
        if self.process.crash:
            self.process.stack = format_frames(self.process.crash)

    def on_gauges(self, event: Event) -> None:
        for data in event["gauges"]:
            bounded.add_gauge(self.process.history, codec.decode(Gauge, data))
        self.process.fd_limit = event["fd_limit"]

    def on_stall(self, event: Event) -> None:
        if not self.frozen:
            self.answered = event.get("request", self.answered)
            self.set_stall(event["stall"] and codec.decode(Stall, event["stall"]))

    def set_stall(self, stall: Stall | None) -> None:
        self.process.stall, self.process.stack = stall, format_frames(stall.frames) if stall else None

    def on_dump(self, event: Event) -> None:
        if not self._dump.add(event["line"]) or self.frozen:
            return
        if self._dump.fatal:
            self.process.crash, self.process.stack = self._dump.frames, format_frames(self._dump.frames)
        else:
            self.answered = self.page.slots[page.STACK_REQUESTS]
            self.set_stall(Stall(self.silence, self._dump.frames, self.page.phase, holds_gil=True))

    def set_exit_code(self, exit_code: int) -> None:
        self.process.exit_code, self.process.signal = exit_code, signal_name(exit_code)


class Seat:
    """A worker id of one loader. Each epoch may bring a new process to it."""

    def __init__(self) -> None:
        self.streams = Streams()
        self.lane = Lane()
        self.rates: list[float] = []
        self.members: dict[int, WorkerMember] = {}  # by crew
        self.samples_of_departed = 0
        self.counted = (0.0, 0)  # time and samples when the rate was last taken

    @property
    def samples(self) -> int:
        return self.samples_of_departed + sum(member.page.slots[page.SAMPLES] for member in self.members.values())

    def shown(self) -> WorkerMember:
        """The process that failed, else the latest."""
        return max(self.members.values(), key=lambda member: (member.gravity, member.crew))

    def forget_departed(self) -> None:
        for member in self.members.values():
            member.refresh()
        shown = self.shown()
        for crew, member in list(self.members.items())[:-3]:
            # Until it has left, its last events may be unread. One that never connects must not stay for ever.
            if member is not shown and (member.left or (len(self.members) > _MOST_CREWS and not member.connected)):
                self.samples_of_departed += member.page.slots[page.SAMPLES]
                del self.members[crew]


class WorkerMember(Member):
    def __init__(self, number: int, crew: int, seat: Seat, started: float) -> None:
        self.worker = Worker(id=number, lane=seat.lane, rates=seat.rates)
        super().__init__(self.worker, seat.streams)
        self.crew = crew
        self.seat = seat
        self.started = started
        self.launcher_pid: int | None = None  # as torch knows it; a virtual environment on Windows adds a process
        self.watched = True
        self.blamed = False  # torch said that it exited unexpectedly
        self.detached = False
        self.raised: dict[int, Raised] = {}

    def add_failure(self, serial: int, raised: Raised) -> None:
        self.raised[serial] = raised
        if not self.frozen:
            self.set_stall(None)  # it has moved on, and may die before it says so
        if len(self.raised) > _RECENT_FAILURES:
            del self.raised[next(iter(self.raised))]
        known = self.worker.failure
        ends_worker = raised.failure.phase in ("start", "send") or not raised.failure.error.is_a("Exception")
        if (
            known is None
            or (known.delivered and raised.failure.phase == "iter")
            or (ends_worker and known.phase not in ("start", "send"))
        ):
            self.show_failure(raised.failure)

    def show_failure(self, failure: Failure) -> None:
        self.worker.failure, self.worker.traceback = failure, failure.error.format()

    @property
    def gravity(self) -> int:
        worker = self.worker
        if worker.status in ("crashed", "killed", "exited"):
            return 3
        if worker.failure and (worker.failure.delivered or worker.failure.lost):
            return 2
        return int(bool(worker.stray_iterator))

    def refresh(self) -> None:
        worker, failure = self.worker, self.worker.failure
        if not self.frozen or worker.phase == "start":
            worker.phase = "idle" if self.page.phase == "done" else self.page.phase
            worker.last_index = self.page.index
        # A worker goes on prefetching after an error. Only a death or a real stall there matters more.
        overtaken = worker.signal or (worker.stall and worker.stall.seconds >= 0.5)
        if failure and failure.sample and not overtaken:
            worker.last_index = failure.sample.index
        elif failure and failure.batch and not overtaken:
            worker.last_index = failure.batch[-1]
        worker.status = self._status()

    def _status(self) -> str:
        worker, phase = self.worker, self.page.phase
        exited = bool(worker.failure and worker.failure.error.is_a("SystemExit")) or bool(
            worker.crash and not self._dump.fatal
        )
        ended_by_torch = worker.signal == "SIGTERM" and phase in ("start", "done")
        if worker.signal and not self.frozen and not ended_by_torch or self._dump.fatal:
            return "crashed" if worker.signal in _FAULTS or self._dump.fatal else "killed"
        if exited:
            return "exited"
        if worker.failure:
            return "failed"
        if self.detached or not self.watched:
            return "detached"
        if worker.exit_code is None and not self.left:
            if worker.stall and worker.stall.seconds >= 1 and phase != "idle":
                return "stalled"
            return {"fetch": "fetching", "collate": "fetching", "idle": "idle", "done": "idle"}.get(phase, "starting")
        if not self.frozen and not ended_by_torch and (worker.exit_code or self.blamed):
            return "exited"
        return "finished" if worker.phase == "idle" else "stopped"
