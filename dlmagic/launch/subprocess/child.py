"""The life of the subprocess that runs a cell, however it was started."""

from __future__ import annotations

import asyncio
import base64
import builtins
import functools
import gc
import getpass
import json
import os
import signal
from collections.abc import Callable
from typing import Any, NoReturn

from dlmagic.errors import LaunchError
from dlmagic.launch.cell import Cell, execute
from dlmagic.launch.keep import reminder, sending
from dlmagic.launch.keep.receiving import Handover
from dlmagic.launch.keep.sending import Originals
from dlmagic.launch.reach import writers
from dlmagic.launch.subprocess.shutdown import Ending
from dlmagic.probe import hooks, pulse
from dlmagic.probe.loop.loop_probe import LoopProbe
from dlmagic.record.model import Finding
from dlmagic.record.options import Options
from dlmagic.system import streams
from dlmagic.system.patching import Patches
from dlmagic.transport import events
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation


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
    channel.send(events.CodeEnded(failed=error is not None))
    writers.flush(kernels_files)
    ending.finish_work()
    kept: list[Any] = []
    if handover and originals:
        channel.send(events.Keeping())
        channel.send(sending.send(options.keep, originals, handover.path, kept))
    ending.close(kept)
    writers.flush(kernels_files)
    for note in losses():
        channel.send(events.Note(note))
    channel.send(events.Done(failed=error is not None))
    os._exit(0)


def _print(channel: Channel, fd: int, text: str) -> None:
    """Through the channel, so that prints and displays keep their order."""
    if channel.usable:
        channel.send(events.Printed(fd, text))
    else:
        streams.write_descriptor(fd, text)


def _refuse_input(*args: Any, **kwargs: Any) -> NoReturn:
    raise LaunchError(
        "input() cannot reach the notebook from dlmagic's subprocess. Ask in an earlier cell, or use --launch kernel."
    )


def send_through(link: Channel, kernel: Any, number: int | None) -> None:
    """The kernel's sockets do not work here. Displays, results and widgets all go through Session.send."""
    session = kernel.session

    def send(stream: Any, message: Any, content: Any = None, *args: Any, **kwargs: Any) -> None:
        metadata, buffers = kwargs.get("metadata"), kwargs.get("buffers")
        if isinstance(message, dict):
            content, metadata, buffers = message["content"], message["metadata"], buffers or message.get("buffers")
            message = message["header"]["msg_type"]
        content = json.loads(session.pack(content or {}))
        if message == "execute_result" and number is not None:
            content["execution_count"] = number
        encoded = [base64.b64encode(buffer).decode() for buffer in buffers or ()]
        link.send(events.JupyterMessage(message, content, json.loads(session.pack(metadata or {})), encoded))

    session.send = send
    # For a top-level await: the kernel's own loop is running, in the kernel.
    kernel.shell.loop_runner = asyncio.run
