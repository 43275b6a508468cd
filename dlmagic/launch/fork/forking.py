"""The fork launch: the cell runs in a copy of the kernel, which has every object and takes milliseconds to make."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

from dlmagic.introspect import descriptors
from dlmagic.launch.cell import Cell
from dlmagic.launch.fork import cuda, openmp, trial
from dlmagic.launch.fork.isolation import Isolation
from dlmagic.launch.keep import kinds
from dlmagic.launch.keep.receiving import Handover
from dlmagic.launch.reach.walk import Reach
from dlmagic.launch.subprocess import child, process_group
from dlmagic.launch.subprocess.child import send_through
from dlmagic.launch.subprocess.parent import supervise
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.system import fds, proc
from dlmagic.transport import channel


def obstacle() -> str | None:
    """Why this kernel cannot be forked, if it cannot."""
    if sys.platform != "linux":
        return "macOS is unsafe to fork" if sys.platform == "darwin" else "this system cannot fork"
    if not proc.HAS_PROC:
        return "without /proc, a fork would move the kernel's file positions"
    if cuda.is_lost_in_a_fork():
        return "the kernel has touched CUDA, which a fork cannot use"
    if openmp.blas_crashes_in_a_fork():
        return "this build of OpenBLAS crashes in a fork once the kernel has multiplied matrices"
    return None


def launch(reach: Reach, read_only: list[int], shell: Any, cell: Cell, supervisor: Supervisor) -> None:
    """`read_only` lists descriptors that the subprocess must not be able to write to."""
    namespace = shell.user_ns

    def table() -> kinds.Table:
        kept = [namespace[name] for name in supervisor.options.keep if name in namespace]
        return kinds.table_of(kept, [*namespace.values(), *(node.value for node in reach.nodes)], namespace)

    with contextlib.ExitStack() as cleanup:
        scratch = None
        with contextlib.suppress(OSError):  # a full disk is no reason not to run
            # Workers make sockets in it, whose paths must be short: no longer than multiprocessing's own "pymp-".
            scratch = tempfile.mkdtemp(prefix="dlmg-")
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)

        def start(handover: Handover | None) -> process_group.Group:
            isolation = Isolation(reach, read_only, namespace)
            supervisor.run.process.lost_pools = isolation.lost_pools
            cleanup.callback(isolation.leave_kernel)
            lifeline, kernel_end = os.pipe()
            fds.own_descriptors.add(kernel_end)
            cleanup.callback(fds.close_own, kernel_end)
            become = functools.partial(_become_cell, shell, cell, supervisor, isolation, lifeline, scratch, handover)
            try:
                pid = _fork(become) if isolation.openmp_paused else _fork_from_new_thread(become)
            finally:
                os.close(lifeline)
            return process_group.Group(pid)

        supervise(supervisor, start, table, namespace)


def _fork(become: Callable[[], object]) -> int:
    pid = trial.fork()
    if pid == 0:
        become()
    return pid


def _fork_from_new_thread(become: Callable[[], object]) -> int:
    """libgomp keeps a pool for each thread, and a new one has none to wait for. It becomes the child's main thread."""
    torch = sys.modules.get("torch")
    gradients = torch and torch.is_grad_enabled()
    forked: Future[int] = Future()

    def fork() -> None:
        try:
            if torch:
                torch.set_grad_enabled(gradients)
            forked.set_result(_fork(become))
        except OSError as error:
            forked.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(fork,), name="MainThread").start()
    return forked.result()


def _become_cell(
    shell: Any,
    cell: Cell,
    supervisor: Supervisor,
    isolation: Isolation,
    lifeline: int,
    scratch: str | None,
    handover: Handover | None,
) -> NoReturn:
    try:
        fds.close_inherited()
        fds.own_descriptors.add(lifeline)
        process_group.lead_group(lifeline)
        descriptors.remember_jupyter_descriptors()
        isolation.enter_child(scratch)
        link = channel.connect(supervisor.invitation, capture=True)
        if kernel := getattr(shell, "kernel", None):
            send_through(link, kernel, cell.number)
        options, invitation = supervisor.options, supervisor.invitation
        child.run(shell, cell, options, link, invitation, handover, isolation.plain_files, isolation.losses)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)  # never return into the kernel's own loop
