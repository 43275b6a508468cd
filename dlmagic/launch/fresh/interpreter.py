"""The new interpreter of the fresh launch, from its start until the cell runs."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any, NoReturn

from dlmagic.launch.cell import Cell
from dlmagic.launch.fork import cuda
from dlmagic.launch.fresh import payload
from dlmagic.launch.fresh.spawning import Briefing
from dlmagic.launch.keep.receiving import Handover
from dlmagic.launch.reach import writers
from dlmagic.launch.subprocess import child, process_group
from dlmagic.launch.subprocess.child import send_through
from dlmagic.system import fds
from dlmagic.transport import channel
from dlmagic.transport.channel import Channel


def main() -> NoReturn:
    briefing: Briefing = pickle.load(sys.stdin.buffer)
    if sys.platform == "win32":
        from dlmagic.launch.subprocess import windows_job

        windows_job.take_interrupts(briefing.invitation.token)
    else:
        fds.own_descriptors.add(briefing.lifeline)
        process_group.lead_group(briefing.lifeline)
    fds.fill_standard_descriptors()
    link = channel.connect(briefing.invitation, capture=True)
    for fd, (path, flags, position) in briefing.descriptors.items():
        _reopen(fd, path, flags)
        os.lseek(fd, position, os.SEEK_SET)
    shell, cell = _make_shell(briefing, link), briefing.cell
    if briefing.cuda_driver:  # so that forked workers fail here as they would in the kernel
        cuda.initialise_driver()
    handover, files = None, []
    try:
        table = payload.receive(sys.stdin.buffer, shell.user_ns)
        handover = Handover(table, briefing.handover_path) if briefing.handover_path else None
        files = writers.plain_files(table.values())
        del table  # or the cell could free nothing that it was sent
    except payload.CannotSend as error:
        cell = Cell("", prelude=f"import dlmagic; raise dlmagic.LaunchError({error.with_way_out!r})")
    _reopen(0, os.devnull, os.O_RDONLY)
    child.run(shell, cell, briefing.options, link, briefing.invitation, handover, files)


def _reopen(fd: int, path: str, flags: int) -> None:
    opened = os.open(path, flags)
    os.dup2(opened, fd)
    os.close(opened)


def _make_shell(briefing: Briefing, link: Channel) -> Any:
    from traitlets.config import Config

    config = Config({"HistoryManager": {"enabled": False}})
    if not briefing.in_kernel:
        from IPython.core.interactiveshell import InteractiveShell

        return InteractiveShell.instance(config=config)
    from ipykernel.ipkernel import IPythonKernel
    from jupyter_client.session import Session
    from traitlets.log import get_logger

    # A real kernel object without sockets: widgets and plots look for one, and tqdm.auto for this section.
    config["IPKernelApp"] = Config()
    kernel = IPythonKernel.instance(config=config, session=Session(), log=get_logger())
    send_through(link, kernel, briefing.cell.number)
    return kernel.shell
