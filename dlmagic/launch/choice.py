"""Which launch a cell gets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.launch import fork, kernel, limits
from dlmagic.launch.cell import Cell
from dlmagic.launch.supervisor import Supervisor
from dlmagic.probe import iterators, objects
from dlmagic.probe.walk import Walk
from dlmagic.record.options import Options
from dlmagic.shipping import needs

_ASKED = "asked for with --launch"


@dataclass
class Choice:
    name: str
    reason: str
    # Runs the cell to its end and finishes the supervisor. Returns the cell's exception if it is in this process.
    launch: Callable[[Any, Cell, Supervisor], BaseException | None]


def choose(shell: Any, cell: Cell, options: Options) -> Choice:
    """Raises LaunchError if the launch that was asked for cannot work."""
    if options.launch == "kernel":
        return Choice("kernel", _ASKED, kernel.launch)
    if options.launch == "fresh":
        return _fresh(shell, cell, None)
    obstacle = fork.obstacle()
    if options.launch == "fork":
        if obstacle:
            raise LaunchError(f"The cell cannot run in a fork: {obstacle}. Use --launch fresh or --launch kernel.")
        return Choice("fork", _ASKED, fork.launch)
    if path := _live_iterator(_values_read(shell, cell)):
        return Choice("kernel", f"{path} is an iterator whose workers belong to the kernel", kernel.launch)
    return _fresh(shell, cell, obstacle) if obstacle else Choice("fork", "forking is safe here", fork.launch)


def _fresh(shell: Any, cell: Cell, obstacle: str | None) -> Choice:
    """`obstacle` is why auto did not fork, and None if the user asked for a new interpreter."""
    from dlmagic.launch import fresh  # not above: a fork needs none of it
    from dlmagic.shipping.cargo import Cargo, Stranded

    try:
        cargo = Cargo(_values_read(shell, cell), shell.user_ns, needs.words(cell.text))
        if obstacle and cargo.on_device:
            raise Stranded(f"{cargo.on_device[0]}, where a copy would take as much memory again")
        if cargo.size > (free := limits.free_memory()):
            raise Stranded(f"a copy of the cell's data would take {cargo.size >> 20:,} MB, and {free >> 20:,} are free")
    except Stranded as stranded:
        if obstacle:
            return Choice("kernel", f"{obstacle}, and {stranded}", kernel.launch)
        raise LaunchError(stranded.with_way_out) from None
    return Choice("fresh", obstacle or _ASKED, functools.partial(fresh.launch, cargo))


def _values_read(shell: Any, cell: Cell) -> dict[str, Any]:
    try:
        source = shell.transform_cell(cell.text)
    except Exception:  # running the cell will say what is wrong with it
        source = ""
    # With __file__, spawned workers import the main script, as the kernel's would.
    names = ["__file__", *needs.names_read(source), *needs.words(cell.prelude)]
    return {name: shell.user_ns[name] for name in names if name in shell.user_ns}


def _live_iterator(values: dict[str, Any]) -> str | None:
    """A persistent loader's own iterator does not count: a subprocess starts its own workers for that loader."""
    for node in Walk(values).nodes:
        if (
            objects.is_a(node.value, "torch.utils.data.dataloader", "_BaseDataLoaderIter")
            and iterators.parent_of_workers(node.value)
            and not objects.attributes(node.value).get("_shutdown")
            and not (node.parent and objects.is_a(node.parent.value, "torch.utils.data", "DataLoader"))
        ):
            return node.path
    return None
