"""The new interpreter of the fresh launch, from its start until the cell runs."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any, NoReturn

from dlmagic.keeping.receiving import Handover
from dlmagic.launch import child, cuda, group, writers
from dlmagic.launch.cell import Cell
from dlmagic.launch.fresh import Briefing
from dlmagic.launch.messages import send_through
from dlmagic.probe import channel
from dlmagic.probe.channel import Channel
from dlmagic.shipping import cargo


def main() -> NoReturn:
    briefing: Briefing = pickle.load(sys.stdin.buffer)
    if sys.platform == "win32":
        from dlmagic.launch import job

        job.take_interrupts(briefing.invitation.token)
    else:
        channel.own_descriptors.add(briefing.lifeline)
        group.lead_group(briefing.lifeline)
    channel.fill_standard_descriptors()
    link = channel.connect(briefing.invitation, capture=True)
    for fd, (path, flags, position) in briefing.descriptors.items():
        _reopen(fd, path, flags)
        os.lseek(fd, position, os.SEEK_SET)
    shell, cell = _make_shell(briefing, link), briefing.cell
    if briefing.cuda_driver:  # so that forked workers fail here as they would in the kernel
        cuda.initialise_driver()
    handover, files = None, []
    try:
        table = cargo.receive(sys.stdin.buffer, shell.user_ns)
        handover = Handover(table, briefing.handover_path) if briefing.handover_path else None
        files = writers.plain_files(table.values())
        del table  # or the cell could free nothing that it was sent
    except cargo.Stranded as error:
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
