"""The life of the subprocess that runs a cell, however it was started."""

from __future__ import annotations

import base64
import builtins
import contextlib
import gc
import getpass
import io
import multiprocessing.util
import os
import signal
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from dlmagic.errors import LaunchError
from dlmagic.launch import keep
from dlmagic.launch.cell import Cell, execute
from dlmagic.probe import hooks, pulse, streams
from dlmagic.probe.channel import Channel
from dlmagic.probe.loop import LoopProbe
from dlmagic.probe.patching import Patches
from dlmagic.record.events import Invitation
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
    before_exit: Callable[[], None] = lambda: None,
) -> NoReturn:
    """Run the cell under the probe, report, and exit."""
    patches, notebook = Patches(), dict(shell.user_ns)
    streams.divert(lambda fd, text: _print(channel, fd, text), patches)
    builtins.input = getpass.getpass = _refuse_input
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pulse.dump_stacks_to(channel)
    probe = LoopProbe(channel, invitation, options)
    hooks.attach(probe)
    patches.when_imported("torch", lambda: _warn_before_training(channel, options))
    error = execute(shell, cell)
    if os.getpid() != channel.pid:  # the cell forked, and this is its child
        os._exit(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGCHLD"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's handler raises
    probe.close(error)
    before_exit()
    _flush_open_files()
    if options.keep:
        channel.send("keeping")
        channel.send("kept", **keep.pack(options.keep, shell.user_ns, notebook))
    channel.send("done", failed=error is not None)
    _release_what_the_cell_made()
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


def _warn_before_training(channel: Channel, options: Options) -> None:
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    said = False

    def warn(*_: Any) -> None:
        nonlocal said
        if not said:
            said = True
            kept = f"Only {', '.join(options.keep)} will be copied back; any other" if options.keep else "The"
            channel.send(
                "stream",
                fd=2,
                text=f"[dlmagic] This cell is training in a subprocess. {kept} weights will be discarded when it ends. "
                "To keep them, name them, as in --keep model,optimizer, or use --launch kernel.\n",
            )

    register_optimizer_step_pre_hook(warn)


def _flush_open_files() -> None:
    """os._exit flushes nothing. After a fork, the kernel's own objects are frozen and so not listed."""
    writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for value in [value for value in gc.get_objects() if type(value) in writers]:
        with contextlib.suppress(OSError, ValueError):
            if value.writable():
                value.flush()
    streams.flush_standard()
    if sys.platform != "win32":
        import ctypes

        libc = ctypes.CDLL(None)
        with contextlib.suppress(ValueError):
            libc.fflush(ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout"))


def _release_what_the_cell_made() -> None:
    """Temporary folders, semaphores and pools."""
    with contextlib.suppress(Exception):
        weakref.finalize._exitfunc()  # type: ignore[attr-defined]
        multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]
