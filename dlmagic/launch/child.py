"""The life of the subprocess that runs a cell, however it was started."""

from __future__ import annotations

import base64
import builtins
import functools
import gc
import getpass
import os
import signal
from collections.abc import Callable
from typing import Any, NoReturn

from dlmagic.errors import LaunchError
from dlmagic.keeping import reminder, sending
from dlmagic.keeping.receiving import Handover
from dlmagic.keeping.sending import Originals
from dlmagic.launch import writers
from dlmagic.launch.cell import Cell, execute
from dlmagic.launch.ending import Ending
from dlmagic.probe import hooks, pulse, streams
from dlmagic.probe.channel import Channel
from dlmagic.probe.loop import LoopProbe
from dlmagic.probe.patching import Patches
from dlmagic.record.events import Invitation
from dlmagic.record.model import Finding
from dlmagic.record.options import Options


def send_message(channel: Channel, kind: str, content: Any, metadata: Any = None, buffers: Any = None) -> None:
    """Have the kernel send a Jupyter message. `content` must be plain JSON data."""
    encoded = [base64.b64encode(buffer).decode() for buffer in buffers or ()]
    channel.send("message", type=kind, content=content, metadata=metadata or {}, buffers=encoded)


def run(
    shell: Any,
    cell: Cell,
    options: Options,
    channel: Channel,
    invitation: Invitation,
    handover: Handover | None,
    kernels_files: list[Any],
    losses: Callable[[], list[Finding]] = list,
) -> NoReturn:
    """Run the cell under the probe, report, and exit. `kernels_files` are flushed, and stay open."""
    patches, namespace = Patches(), shell.user_ns
    streams.divert(lambda fd, text: _print(channel, fd, text), patches)
    builtins.input = getpass.getpass = _refuse_input
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pulse.dump_stacks_to(channel)
    probe = LoopProbe(channel, invitation, options)
    hooks.attach(probe)
    say = functools.partial(_print, channel, 2)
    patches.when_imported("torch", lambda: reminder.remind_at_first_step(namespace, options.keep, say))
    originals = Originals(handover.table, namespace) if handover else None
    ending = Ending(channel, namespace)
    error = execute(shell, cell)
    if os.getpid() != channel.pid:  # the cell forked, and this is its child
        os._exit(0)
    gc.disable()  # it would finalise the cell's writers in any order
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGCHLD"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's handler raises
    probe.close(error)
    channel.send("ran", failed=error is not None)
    writers.flush(kernels_files)
    ending.finish_work()
    kept: list[Any] = []
    if handover and originals:
        channel.send("keeping")
        channel.send("kept", **sending.send(options.keep, originals, handover.path, kept))
    ending.close(kept)
    writers.flush(kernels_files)
    for note in losses():
        channel.send("note", note=note)
    channel.send("done", failed=error is not None)
    os._exit(0)


def _print(channel: Channel, fd: int, text: str) -> None:
    """Through the channel, so that prints and displays keep their order."""
    if channel.usable:
        channel.send("stream", fd=fd, text=text)
    else:
        streams.write_descriptor(fd, text)


def _refuse_input(*args: Any, **kwargs: Any) -> NoReturn:
    raise LaunchError(
        "input() cannot reach the notebook from dlmagic's subprocess. Ask in an earlier cell, or use --launch kernel."
    )
