"""Listens to a run's processes and keeps its record up to date."""

from __future__ import annotations

import linecache
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from dlmagic.introspect import frames
from dlmagic.record import codec
from dlmagic.record.faults import Stall
from dlmagic.record.model import Launch, Run, RunStatus, internal_error
from dlmagic.record.options import Options
from dlmagic.supervisor import meter
from dlmagic.supervisor.frontend import Frontend
from dlmagic.supervisor.processes import WatchedProcess, WatchedWorker
from dlmagic.supervisor.recorder import Recorder
from dlmagic.supervisor.relay import Relay
from dlmagic.system import limits
from dlmagic.transport import events, page
from dlmagic.transport.events import Invitation
from dlmagic.transport.hub import Peer

if sys.platform == "win32":
    from dlmagic.transport.pipe_hub import PipeHub as Hub
else:
    from dlmagic.transport.socket_hub import SocketHub as Hub

TICK = 0.21
_UPDATE_EVERY = 0.8  # unless there is news
_MEASURE_EVERY = 1.0
_ROUTINE = (
    events.GaugesRead,
    events.Fetched,
    events.Progress,
    events.Printed,
    events.WorkerPrinted,
    events.JupyterMessage,
)
_SILENT_SECONDS = 1.5
_LOST_POOL_SECONDS = 10
_ALL_STREAMS_KEEP = 200_000

# Held while a supervisor's thread opens descriptors or prints, so that a worker is never forked in the middle.
_handling = threading.RLock()


def _hold_for_fork() -> None:
    _handling.acquire(timeout=1)


def _release_after_fork() -> None:
    if _handling._is_owned():  # type: ignore[attr-defined]
        _handling.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_for_fork,
        after_in_parent=_release_after_fork,
        after_in_child=_handling._at_fork_reinit,  # type: ignore[attr-defined]
    )


@dataclass
class Shutdown:
    """How far the process that ran the user's code has got with ending."""

    ended: events.CodeEnded | None = None
    step: events.ShutdownStep | None = None
    keeping: bool = False
    kept: events.Kept | None = None
    done: events.Done | None = None


class Supervisor:
    def __init__(self, options: Options, frontend: Frontend, launch: Launch, reason: str = "") -> None:
        limits.check()
        self.options = options
        self.frontend = frontend
        self.run = Run(
            launch=launch, launch_reason=reason, options=codec.encode(options), environment=limits.describe()
        )
        self.run.unchecked = limits.unchecked()
        self.recorder = Recorder(self.run, time.monotonic())
        self.hub = Hub(self)
        self.invitation = Invitation(self.hub.address, self.hub.token, self.recorder.began, outlives=launch == "kernel")
        self.may_signal: Callable[[int], bool] = lambda pid: False  # the launch knows which processes are its own
        self.from_cell = Shutdown()
        self.muted = False
        self._members: dict[Peer, WatchedProcess] = {}
        self._relay = Relay(frontend.write)
        self._meter = meter.Meter()
        self._machine_at_start = limits.state()
        self._next_tick = self._next_update = self._next_measure = time.monotonic() + TICK

    def joined(self, peer: Peer) -> None:
        hello, member = peer.hello, self.recorder.cell
        if hello.worker is not None:
            member = self.recorder.member(hello.loader, hello.generation, hello.worker)
        member.page, member.connected, member.process.pid = peer.page, True, hello.pid
        self._members = {known: m for known, m in self._members.items() if known in self.hub.peers} | {peer: member}

    def event(self, peer: Peer, event: events.Event) -> None:
        if not isinstance(event, _ROUTINE):
            self._next_update = 0.0
        try:
            self._handle(peer, event)
        except Exception as error:
            self.recorder.note(internal_error("The recording", error))

    def _handle(self, peer: Peer, event: events.Event) -> None:
        match event:
            case events.Printed(fd, text):
                self.frontend.write(fd, text)
            case events.WorkerPrinted(fd, text):
                self.output(peer, fd, text.encode(errors="replace"))
            case events.JupyterMessage():
                self.frontend.message(event)
            case events.Custom(payload):
                self.frontend.custom(payload)
            case events.CellCompiled():
                self.run.launch_seconds = self.run.launch_seconds or round(time.monotonic() - self.recorder.began, 3)
                _remember_source(event, self.frontend.shell)
            case events.CodeEnded():
                self.from_cell.ended = event
            case events.ShutdownStep():
                self.from_cell.step = event
            case events.Keeping():
                self.from_cell.keeping = True
            case events.Kept():
                self.from_cell.kept = event
            case events.Done():
                self.from_cell.done = event
            case _:
                self.recorder.apply(self._members[peer], event)
                if isinstance(event, events.WorkerEnded) and event.exit_code:
                    self._ask_about_sample(event.pid)
                    peer.page.slots[page.DEATHS_HEARD] += 1

    def output(self, peer: Peer, fd: int, data: bytes) -> None:
        member = self._members[peer]
        if self.muted and not isinstance(member, WatchedWorker):
            return
        text = member.add_output(fd, data)
        if isinstance(member, WatchedWorker):
            self._relay.add(f"worker {member.worker.id}", fd, text)
        elif text:
            self.frontend.write(fd, text)

    def left(self, peer: Peer) -> None:
        member = self._members[peer]
        member.connected, member.left, self._next_update = False, True, 0.0
        if isinstance(member, WatchedWorker) and member.worker.crash and self.run.process.pid:
            member.worker.shrunk_maps = meter.shrunk_maps(self.run.process.pid)

    def _ask_about_sample(self, pid: int) -> None:
        """Only the loop's process still has the dataset, to follow a dead worker's index through it."""
        slots = self.recorder.cell.page.slots
        for loader, member in self.recorder.launched_as(pid):
            if member.page.phase == "fetch" and type(member.page.index) is int and not slots[page.QUESTION_LOADER]:
                slots[page.QUESTION_INDEX], slots[page.QUESTION_LOADER] = member.page.index, loader + 1

    def step(self, timeout: float = TICK) -> bool:
        """Handle what has arrived, waiting at most until the next update. Returns whether anything had."""
        ready = self.hub.wait(max(0.0, min(timeout, self._next_tick - time.monotonic())))
        with _handling:
            self.hub.handle(ready)
        if time.monotonic() >= self._next_tick:
            self._tick()
        return bool(ready)

    def step_until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() >= deadline:
                return False
            self.step(0.005)
        return True

    def drain(self) -> None:
        self.step_until(lambda: not self.step(0), 0.5)

    def connected(self) -> list[WatchedProcess]:
        return [member for member in self._members.values() if member.connected]

    def workers(self) -> list[WatchedProcess]:
        return [member for member in self.connected() if member is not self.recorder.cell]

    def waiting(self) -> float:
        """Seconds that the loop has been waiting for a loader."""
        since = self.recorder.cell.page.slots[page.WAITING_SINCE]
        return max(0.0, (time.monotonic_ns() - since) / 1e9) if since else 0.0

    def timed_out(self) -> bool:
        """A wait that the launch itself has made endless is ended even with no --timeout."""
        limit, process = self.options.timeout, self.run.process
        if process.stall and process.stall.seconds > (limit or _LOST_POOL_SECONDS) and process.lost_pool():
            return True
        return limit is not None and self.waiting() > limit

    def collect_stacks(self, members: list[WatchedProcess]) -> None:
        def answered() -> bool:
            return all(m.answered == m.page.slots[page.STACK_REQUESTS] or not m.connected for m in members)

        for member in members:
            member.page.slots[page.STACK_REQUESTS] += 1
        if not self.step_until(answered, 0.3):
            for member in members:
                if member.answered != member.page.slots[page.STACK_REQUESTS]:
                    self._ask_by_signal(member)
            self.step_until(answered, 0.2)
            self.drain()

    def freeze(self) -> None:
        """Call it before ending processes: the record keeps them as they are now."""
        self._refresh()
        for member in (self.recorder.cell, *self.recorder.members()):
            member.frozen = member.frozen or (not member.left and member.process.exit_code is None)

    def order_workers(self, order: int) -> None:
        for member in self.workers():
            member.page.slots[page.ORDER] = order

    def _ask_by_signal(self, member: WatchedProcess) -> None:
        pid = member.process.pid
        if not pid or not member.connected:
            return
        if meter.is_suspended(pid):
            member.set_stall(Stall(member.silence, phase=member.page.phase, suspended=True))
        elif hasattr(signal, "SIGURG") and self.may_signal(pid):
            os.kill(pid, signal.SIGURG)

    def _tick(self) -> None:
        now = time.monotonic()
        try:
            if now >= self._next_measure:
                self._next_measure = now + _MEASURE_EVERY
                self._measure(now)
            with _handling:
                self._relay.flush()
            if now >= self._next_update:
                self._next_update = now + _UPDATE_EVERY
                self._refresh()
                self.frontend.update(self.run)
        except Exception as error:
            self.recorder.note(internal_error("The live view", error))
        self._next_tick = time.monotonic() + TICK

    def _measure(self, now: float) -> None:
        members = self.connected()
        self._meter.measure(members)
        for member in members:
            heartbeat = member.page.slots[page.HEARTBEAT] / 1e9
            member.silence = round(now - heartbeat, 1) if heartbeat else 0.0
            blocking = member.page.slots[page.PHASE] < page.IDLE or self.waiting() > _SILENT_SECONDS
            if member.silence > _SILENT_SECONDS and blocking and not member.frozen:
                self._ask_by_signal(member)
            elif member.process.stall and not member.frozen and member.silence < 0.2 and member.process.stall.holds_gil:
                member.set_stall(None)
        for slot in {member.slot for member in members if isinstance(member, WatchedWorker)}:
            meter.take_rate(slot, now)

    def _refresh(self) -> None:
        cell, run = self.recorder.cell, self.run
        for member in self.recorder.members():
            if member.left and member.worker.exit_code is None and not member.frozen and member.worker.pid:
                exit_code = meter.zombie_exit_code(member.worker.pid)
                if exit_code is not None:
                    member.set_exit_code(exit_code)
        if not cell.frozen:
            for loader in run.loaders:
                in_hand = loader.id == cell.page.slots[page.WAITING_FOR] and cell.page.slots[page.WAITING_SINCE]
                loader.waiting = round(self.waiting(), 2) if in_hand else 0.0
                if in_hand and not loader.workers and cell.page.phase in ("fetch", "collate"):
                    loader.last_index = cell.page.index
        self.recorder.refresh()
        if run.error or any(worker.signal or worker.failure for loader in run.loaders for worker in loader.workers):
            limits.note_shortages(run.environment, self._machine_at_start)

    def finish(self, status: RunStatus) -> None:
        self.hub.close()
        self._relay.flush(everything=True)
        for member in self.recorder.members():
            member.left = True
        self._refresh()
        self.run.status = status
        worker_slots = [slot for of_loader in self.recorder.worker_slots.values() for slot in of_loader.values()]
        talkative = [slot for slot in worker_slots if any(text.head for text in slot.streams.texts.values())]
        for slot in talkative:
            slot.streams.write_to(slot.shown().worker, _ALL_STREAMS_KEEP // (4 * len(talkative)))


def _remember_source(event: events.CellCompiled, shell: object) -> None:
    """A cell that was compiled in another process: tracebacks here must be able to quote it."""
    name, text = event.file, event.text
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    if event.cell is not None:
        frames.cell_numbers[name] = event.cell
        getattr(getattr(shell, "compile", None), "_filename_map", {})[name] = event.cell
