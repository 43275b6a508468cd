"""A daemon thread in each watched process. It sends what has piled up, samples stacks and reports stalls."""

from __future__ import annotations

import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from dlmagic.introspect import frames, holdings, objects
from dlmagic.introspect.walk import Walk
from dlmagic.probe import postmortem
from dlmagic.probe.fetch.reporter import Reporter
from dlmagic.probe.shield import Shield
from dlmagic.record.faults import Stall
from dlmagic.system import proc
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel

NAME = "dlmagic-pulse"
STALL_SECONDS = 1.0
# Each beat takes the GIL from the user's code. Early ones are closer, so that a short run has stack samples too.
_FAST, _SLOW = 0.035, 0.09
_FAST_BEATS = 40
_FLUSH_SECONDS = 0.4


class Pulse:
    """Calls `beat(weight, flush)`; the weight is the time since the last beat, in units of the fastest."""

    def __init__(
        self, channel: Callable[[], Channel], beat: Callable[[int, bool], None], flush_seconds: float = _FLUSH_SECONDS
    ) -> None:
        self._flush_seconds = flush_seconds
        self._channel = channel
        self._beat = beat
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=NAME, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def join(self) -> None:
        self.stop()
        self._thread.join(2)

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # a signal taken here would not interrupt the main thread's wait
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        shield = Shield(self._channel())
        beats, last = 0, time.monotonic()
        began = flushed = last
        while not self._stop.wait(_FAST if beats < _FAST_BEATS else _SLOW):
            if self._channel().page.phase in ("fetch", "collate"):
                wait_for_a_fair_moment(beats)
            beats, now = beats + 1, time.monotonic()
            self._channel().page.slots[page.HEARTBEAT] = time.monotonic_ns()
            flush = now - flushed >= min(self._flush_seconds, max(_FLUSH_SECONDS, (now - began) / 2))
            with shield:
                self._beat(max(1, round((now - last) / _FAST)), flush)
            last, flushed = now, now if flush else flushed


def dump_stacks_to(channel: Channel) -> None:
    """For the two cases that the pulse cannot report: a fault signal, and native code that keeps the GIL."""
    faulthandler.enable(channel.fd, all_threads=False)
    if hasattr(faulthandler, "register"):
        faulthandler.register(signal.SIGURG, channel.fd, all_threads=False)  # ignored by default, so safe to send


def stop_dumping_stacks() -> None:
    faulthandler.disable()
    if hasattr(faulthandler, "unregister"):
        faulthandler.unregister(signal.SIGURG)


class StallWatch:
    """Reports where a thread is when it has stopped making progress, or when the supervisor asks."""

    def __init__(self) -> None:
        self._progress: Any = None
        self._since = self._next_report = time.monotonic()
        self._cpu = time.process_time() - time.thread_time()
        self._requests = 0
        self._reported = False

    def check(self, channel: Channel, thread: int, progress: Any, reporter: Reporter | None) -> None:
        """`progress` changes whenever the thread gets on, and is None while it has nothing to do."""
        now, requests = time.monotonic(), channel.page.slots[page.STACK_REQUESTS]
        if progress is None or progress != self._progress:
            self._progress, self._since, self._next_report = progress, now, now + STALL_SECONDS
            self._cpu = time.process_time() - time.thread_time()
            if self._reported and not requests:
                self._reported = False
                channel.send(events.Stalled(None))
        if now < self._next_report and requests == self._requests:
            return
        seconds = now - self._since
        self._requests, self._reported = requests, True
        self._next_report = now + max(STALL_SECONDS / 2, min(seconds / 4, 5))
        with objects.frames_of(thread):
            stall = _describe(thread, reporter)
        stall.seconds, stall.phase = round(seconds, 2), channel.page.phase
        stall.busy = time.process_time() - time.thread_time() - self._cpu > 0.1 * seconds
        if reporter and (checks := reporter.checks) and stall.phase == "fetch" and channel.page.index is not None:
            stall.sample = checks.locate(channel.page.index)
        channel.send(events.Stalled(stall, requests))


def _describe(thread: int, reporter: Reporter | None) -> Stall:
    stack = frames.live_stack(sys._current_frames().get(thread))
    stall = Stall(frames=frames.describe_stack(stack))
    checks = reporter.checks if reporter else None
    walk = checks.walk() if checks else Walk(frames.named_by(stack))
    stall.touched = postmortem.touched(walk, stack, [frame.source for frame in stall.frames])
    stall.holdings = [
        holding for holding in holdings.survey(walk) if holding.path in stall.touched or holding.kind == "lost-threads"
    ]
    others = [
        each
        for each in threading.enumerate()
        if each.ident != thread and each.name not in (NAME, "QueueFeederThread") and type(each).__name__ != "TMonitor"
    ]
    stall.alone = not others
    if thread == threading.main_thread().ident and not others:
        stall.lone_futex = proc.waits_on_private_futex(os.getpid())
    if reporter and checks:
        reporter.survey(walk)
    return stall


_BRIEF = 50e-6
_LONGEST_PAUSE = 0.008
_EVENLY_SPREAD = 0.618034  # and no random number is drawn
_usual: list[float] = []


def wait_for_a_fair_moment(turn: int) -> None:
    if _usual:  # another watch's thread is at it
        return
    _usual.append(sys.getswitchinterval())
    sys.setswitchinterval(_BRIEF)
    try:
        time.sleep(_LONGEST_PAUSE * (turn * _EVENLY_SPREAD % 1))
    finally:
        _restore()


def _restore() -> None:
    if _usual and math.isclose(sys.getswitchinterval(), _BRIEF, abs_tol=2e-6):  # else the user has set it meanwhile
        sys.setswitchinterval(_usual[0] + 1e-7)  # it is cut down to whole microseconds
    _usual.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
