"""The script's connection to the supervisor, from before its first line until its exit handlers."""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from dlmagic.launch.script.program import Job
from dlmagic.record.model import internal_error
from dlmagic.system import fds
from dlmagic.system.patching import Patches
from dlmagic.transport import channel, events, page

if TYPE_CHECKING:
    from dlmagic.probe.loop.loop_probe import LoopProbe

_TELL_EVERY = 0.25
_RELEASE_SECONDS = 5.0
_MAX_FRAMES = 60
_SET_PARENT_DEATH_SIGNAL = 1
_JOIN_MODULE = "torch.distributed.algorithms.join"


class ScriptWatch:
    def __init__(self, job: Job) -> None:
        if sys.platform == "linux":  # workers print through the supervisor, so the script cannot go on without it
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)
        self._job = job
        self._probe: LoopProbe | None = None
        self._closed = self._failed = False
        self._told: list[tuple[str, int, str]] = []
        self.channel = channel.connect(job.invitation, capture=False)
        self.channel.page.slots[page.PHASE] = page.IDLE
        faulthandler.enable(self.channel.fd, all_threads=False)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._mute)
        self._patches = Patches()
        self._patches.when_imported("torch", self._on_torch)
        self._patches.wrap(os, "_exit", self._on_exit)
        # Named as the probe's own thread is, which the probe knows not to take for one of the user's.
        threading.Thread(target=self._keep_telling, name="dlmagic-monitor", daemon=True).start()

    @property
    def stopped_by_dlmagic(self) -> bool:
        return self.channel.page.slots[page.ORDER] == page.QUIT

    def tell(self, **facts: Any) -> None:
        self.channel.send(events.Custom(facts))

    def probe(self) -> LoopProbe | None:
        """Started on first use."""
        if not self._probe and not self._closed and self.channel.usable:
            try:
                from dlmagic.probe import hooks, monitor
                from dlmagic.probe.loop.loop_probe import LoopProbe

                self._probe = LoopProbe(self.channel, self._job.invitation, self._job.options)
                monitor.dump_stacks_to(self.channel)
                hooks.attach(self._probe)
            except Exception as error:
                self.channel.send(events.Note(internal_error("Starting the probe", error)))
        return self._probe

    def end(self, error: BaseException | None) -> None:
        """The last line has run. Threads may still be reading loaders, and Python waits for them first."""
        if error is None:
            atexit.register(self._close, None)
        else:
            self._failed = True
            self._tell_stack(list(traceback.walk_tb(error.__traceback__)))
            self.probe()  # it describes the error
            self._close(error)

    def _close(self, error: BaseException | None) -> None:
        if self._closed or not self.channel.usable:
            return
        self._closed = True
        if self._probe:
            from dlmagic.probe import hooks

            hooks.detach(self._probe)
            self._probe.close(error)
        self.channel.send(events.Done(failed=error is not None))
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self.channel.page.slots[page.ORDER] == page.CARRY_ON and time.monotonic() < deadline:
            time.sleep(0.005)  # the supervisor takes the workers' last facts before Python ends them

    def _on_torch(self) -> None:
        if self.probe():
            self._patches.when_imported(_JOIN_MODULE, self._watch_joins)

    def _watch_joins(self) -> None:
        """A job that uses torch's Join is built for ranks with unequal batch counts."""

        def enter(original: Callable[[Any], Any], join: Any) -> Any:
            self.channel.send(events.EnvironmentSeen({"join": True}))
            return original(join)

        self._patches.wrap(sys.modules[_JOIN_MODULE].Join, "__enter__", enter)

    def _on_exit(self, original: Callable[[int], None], status: int) -> None:
        if status == 0:
            self._close(None)
        elif self.channel.usable:
            self._tell_stack(_stack_of(threading.get_ident()))
        original(status)

    def _mute(self) -> None:
        """In a process that the script forked: its crash is not the script's."""
        if self.channel.fd in fds.own_descriptors:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self.channel.fd, inheritable=False)
            os.close(nowhere)

    def _keep_telling(self) -> None:
        """A signal to the whole job ends the script before it can be asked where it is."""
        if hasattr(signal, "pthread_sigmask"):  # a signal taken here would not interrupt the main thread's wait
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._closed and not self._failed:
            self._tell_stack(_stack_of(threading.main_thread().ident or 0))
            time.sleep(_TELL_EVERY)

    def _tell_stack(self, walked: list[tuple[FrameType, int]]) -> None:
        stack = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in walked[-_MAX_FRAMES:]]
        if stack != self._told:
            self._told = stack
            self.tell(stack=stack)


def _stack_of(thread: int) -> list[tuple[FrameType, int]]:
    frame = sys._current_frames().get(thread)
    return list(traceback.walk_stack(frame))[::-1] if frame else []
