"""The fresh launch: the cell runs in a new interpreter, which is sent the names that it needs."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from typing import IO, Any

from dlmagic.introspect import code
from dlmagic.launch.cell import Cell
from dlmagic.launch.fork import cuda
from dlmagic.launch.fresh.payload import Payload
from dlmagic.launch.keep.receiving import Handover
from dlmagic.launch.subprocess.parent import supervise
from dlmagic.launch.subprocess.patience import Child
from dlmagic.launch.subprocess.process_group import Group
from dlmagic.record.model import Finding
from dlmagic.record.options import Options
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.system import fds, streams
from dlmagic.transport.events import Invitation

# The kernel may have found dlmagic itself through a change to sys.path.
_BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from dlmagic.launch.fresh.interpreter import main; main()"
)


@dataclass
class Briefing:
    """What the new interpreter reads ahead of the payload."""

    cell: Cell
    options: Options
    invitation: Invitation
    in_kernel: bool
    cuda_driver: bool
    descriptors: dict[int, tuple[str, int, int]] = field(default_factory=dict)
    handover_path: str = ""  # for --keep
    lifeline: int = -1  # a pipe that closes when the kernel dies; on Windows, the job does that


def launch(payload: Payload, shell: Any, cell: Cell, supervisor: Supervisor) -> None:
    briefing = Briefing(
        cell, supervisor.options, supervisor.invitation, hasattr(shell, "kernel"), cuda.driver_is_initialised()
    )
    briefing.descriptors = payload.descriptors
    if differences := payload.differences + _threads_left_behind():
        supervisor.run.notes.append(_note(differences))
        supervisor.run.unchecked.append("faults that depend on what the new interpreter lacks (see the note)")
    streams.flush_standard()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(payload.catch_up)

        def start(handover: Handover | None) -> Child:
            briefing.handover_path = handover.path if handover else ""
            child, stream = _start(briefing, cleanup)
            # From a thread, so that the supervisor shows progress and takes interrupts while gigabytes go over.
            sender = threading.Thread(
                target=_send, args=(stream, briefing, payload), name="dlmagic-sender", daemon=True
            )
            sender.start()
            cleanup.callback(sender.join, 2)
            return child

        supervise(supervisor, start, payload.table, shell.user_ns)


def _start(briefing: Briefing, cleanup: contextlib.ExitStack) -> tuple[Child, Any]:
    command = [sys.executable, *subprocess._args_from_interpreter_flags(), "-c", _BOOTSTRAP]  # type: ignore[attr-defined]
    if sys.platform == "win32":
        from dlmagic.launch.subprocess.windows_job import Job

        job = Job(command, briefing.invitation.token)
        return job, job.process.stdin
    briefing.lifeline, kernel_end = os.pipe()
    fds.own_descriptors.add(kernel_end)
    cleanup.callback(fds.close_own, kernel_end)
    try:
        inherited = [briefing.lifeline, *briefing.descriptors]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=inherited, start_new_session=True)
    finally:
        os.close(briefing.lifeline)
    process.returncode = 0  # the group reaps it, and Popen must not
    return Group(process.pid), process.stdin


def _send(stream: IO[bytes], briefing: Briefing, payload: Payload) -> None:
    with contextlib.suppress(OSError), stream:  # it has died or been stopped, which the supervisor reports
        pickle.dump(sys.path, stream)
        pickle.dump(briefing, stream)
        payload.send(stream)


def _threads_left_behind() -> list[str]:
    def is_users(thread: threading.Thread) -> bool:
        body = getattr(getattr(thread, "_target", None), "__code__", None)
        return code.is_user_class(type(thread)) or (body is not None and code.is_user_file(body.co_filename))

    return [f"the thread {thread.name} is not running" for thread in filter(is_users, threading.enumerate())][:3]


def _note(differences: list[str]) -> Finding:
    return Finding(
        "launch-differs",
        "info",
        f"The new interpreter differs from the kernel in a way that could hide a fault: {differences[0]}.",
        "".join(f"Also, {difference}. " for difference in differences[1:]).strip(),
        "If a fault shows only without dlmagic, run the cell with --launch kernel.",
        {"differences": differences},
    )
