"""Running the follow-up's jobs from the process whose code has failed, which alone has the loader.

A job is called with that code's error, a scratch folder, and a function that sends a message to the supervisor.
"""

from __future__ import annotations

import base64
import contextlib
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dlmagic.launch.subprocess import process_group
from dlmagic.probe import prompts
from dlmagic.probe.error_guard import ErrorGuard
from dlmagic.record.model import internal_error
from dlmagic.system import debugger, fds, forks, proc, streams
from dlmagic.system.patching import Patches
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel

_POLL_SECONDS = 0.005


def serve(channel: Channel, error: BaseException) -> None:
    """Run the jobs that the supervisor posts, until it says that there are no more."""
    slots, done = channel.page.slots, 0

    def send(message: bytes) -> None:
        channel.send(events.JobMessage(base64.b64encode(message).decode()))

    while channel.usable and slots[page.JOB] != page.NO_MORE_JOBS and not channel.supervisor_gone():
        if slots[page.JOB] <= done:
            time.sleep(_POLL_SECONDS)
            continue
        done += 1
        try:
            with contextlib.suppress(KeyboardInterrupt), ErrorGuard(channel), contextlib.suppress(OSError):
                job = Path(channel.page.read_text(page.JOB_TEXT)).read_bytes()
                run(job, error, send, lambda: slots[page.JOB] == done)  # noqa: B023
        finally:
            channel.send(events.JobDone(done))


def run(job: bytes, error: BaseException, send: Callable[[bytes], None], goes_on: Callable[[], bool]) -> None:
    """Run a pickled job for as long as `goes_on()`. On Linux it gets a fork that is ended with all that it started."""
    with contextlib.ExitStack() as cleanup:
        scratch = tempfile.mkdtemp(prefix="dlmg-")  # short, since workers make sockets in it
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        if not proc.HAS_PROC:  # the job keeps to its time by itself, and calls the user's code in new interpreters
            cleanup.enter_context(debugger.unfollowed())
            return pickle.loads(job)(error, scratch, lambda message: send(pickle.dumps(message)))
        receiver, sender = map(cleanup.enter_context, multiprocessing.Pipe(duplex=False))

        def in_fork() -> None:
            # A kernel's streams still reach the notebook from a fork, and hold text that the kernel has yet to send.
            streams.divert(streams.write_descriptor, Patches())
            fds.close_inherited()
            process_group.lead_group(lifeline)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            prompts.skip_breakpoints(Patches())
            fds.own_descriptors.add(sender.fileno())
            try:
                pickle.loads(job)(error, scratch, sender.send)
            except Exception as bug:
                sender.send(internal_error("The follow-up", bug))
            os._exit(0)

        if "torch" in sys.modules:
            forks.pause_openmp()
        with process_group.new_lifeline(cleanup) as lifeline:
            group = process_group.Group(forks.run_in_fork(in_fork))
        cleanup.callback(group.end)
        sender.close()
        with contextlib.suppress(EOFError):
            while goes_on():
                ended = group.exit_code() is not None
                if receiver.poll(0 if ended else _POLL_SECONDS):
                    send(receiver.recv_bytes())
                elif ended:
                    return
