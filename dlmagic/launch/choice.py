"""Which launch a cell gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.launch import fork, kernel
from dlmagic.launch.cell import Cell
from dlmagic.launch.supervisor import Supervisor
from dlmagic.record.options import Options


@dataclass
class Choice:
    name: str
    reason: str
    # Runs the cell to its end and finishes the supervisor. Returns the cell's exception if it is in this process.
    launch: Callable[[Any, Cell, Supervisor], BaseException | None]


def choose(shell: Any, cell: Cell, options: Options) -> Choice:
    if options.launch == "kernel":
        return Choice("kernel", "asked for with --launch", kernel.launch)
    if obstacle := fork.obstacle():
        raise LaunchError(f"The cell cannot run in a fork: {obstacle}. Use --launch kernel.")
    return Choice(
        "fork", "asked for with --launch" if options.launch == "fork" else "forking is safe here", fork.launch
    )
