"""Which launch a cell gets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.introspect import objects, variables
from dlmagic.launch import kernel
from dlmagic.launch.cell import Cell
from dlmagic.launch.fork import forking
from dlmagic.launch.reach import threads, writers
from dlmagic.launch.reach.walk import Reach, source_of, values_read
from dlmagic.probe.loop import iterator_watch
from dlmagic.record import secrets
from dlmagic.record.model import Finding, Launch
from dlmagic.record.options import Options
from dlmagic.supervisor.frontend import Frontend
from dlmagic.supervisor.outcome import Outcome, conclude
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.system import limits

_ASKED = "asked for with --launch"


@dataclass
class Choice:
    name: Launch
    reason: str
    # Runs the cell to its end and finishes the supervisor. Returns the cell's exception if it is in this process.
    launch: Callable[[Any, Cell, Supervisor], BaseException | None]
    notes: list[Finding] = field(default_factory=list)


def choose(shell: Any, cell: Cell, options: Options) -> Choice:
    """Raises LaunchError if the launch that was asked for cannot work, or would spoil what the cell writes."""
    if options.launch == "kernel":
        return _kernel(_ASKED)
    source, asked = source_of(shell, cell), options.launch != "auto"
    reach = Reach(values_read(shell, cell), source, shell.user_ns)
    writer, need = writers.find(reach) or _replaced_writer(source, shell.user_ns), threads.needed_by(reach)
    if cell.experiment:  # its crashes must spare the kernel, so it gets the writer's files only to read
        need = need if need and need.library_pool else None
    elif harm := writer or (need if need and need.may_write else None):
        if not asked:
            return _kernel(harm.reason)
        raise LaunchError(
            f"The cell cannot run in a subprocess: {harm.reason}, so what the cell writes could be lost or corrupted. "
            "Close it first, open it inside the cell, or use --launch kernel."
        )
    if options.launch == "fresh":
        return _fresh(shell, cell, options, None)
    obstacle = forking.obstacle()
    forked = functools.partial(forking.launch, reach, writer.descriptors if writer else [])
    if asked:
        if obstacle:
            raise LaunchError(f"The cell cannot run in a fork: {obstacle}. Use --launch fresh or --launch kernel.")
        return Choice("fork", _ASKED, forked, [_lacking(need.reason)] if need else [])
    if path := _live_iterator(reach):
        return _kernel(f"{path} is an iterator whose workers belong to the kernel")
    if need and not need.library_pool:
        return _kernel(f"{need.reason}, which a subprocess would lack")
    if obstacle:
        return _fresh(shell, cell, options, obstacle)
    if need:
        choice = _fresh(shell, cell, options, f"{need.reason}, which a fork would lack")
        if choice.name == "fresh" or not cell.experiment:
            choice.notes += [_lacking(need.reason)] if choice.name == "fresh" else []
            return choice
    return Choice("fork", "forking is safe here", forked)


def _kernel(reason: str) -> Choice:
    return Choice("kernel", reason, kernel.launch)


def _lacking(reason: str) -> Finding:
    title = f"The subprocess differs from the kernel: {reason}."
    return Finding("launch-differs", "info", title, fix="To run the cell with that, use --launch kernel.")


def _replaced_writer(source: str, namespace: dict[str, Any]) -> writers.Writer | None:
    """Setting a name closes the writer that it held. Left open in the kernel, that would write into the new file."""
    names = variables.names_set(source) & namespace.keys() if writers.open_for_writing() else ()
    return writers.find(Reach({name: namespace[name] for name in names}, "", namespace)) if names else None


def _fresh(shell: Any, cell: Cell, options: Options, obstacle: str | None) -> Choice:
    """`obstacle` is why auto did not fork, and None if the user asked for a new interpreter."""
    from dlmagic.launch.fresh import spawning  # not above: a fork needs none of it
    from dlmagic.launch.fresh.payload import CannotSend, Payload

    kept = {name: shell.user_ns[name] for name in options.keep if name in shell.user_ns}
    changing = {name: value for name, value in kept.items() if name not in variables.names_set(source_of(shell, cell))}
    try:
        payload = Payload(values_read(shell, cell) | changing, shell.user_ns, variables.words(cell.text))
        if obstacle and payload.on_device:
            raise CannotSend(f"{payload.on_device[0]}, where a copy would take as much memory again")
        if payload.size > (free := limits.free_memory()):
            raise CannotSend(
                f"a copy of the cell's data would take {payload.size >> 20:,} MB, and {free >> 20:,} are free"
            )
    except CannotSend as problem:
        if obstacle:
            return _kernel(f"{obstacle}, and {problem}")
        raise LaunchError(problem.with_way_out) from None
    return Choice("fresh", obstacle or _ASKED, functools.partial(spawning.launch, payload))


def _live_iterator(reach: Reach) -> str | None:
    """A persistent loader's own iterator does not count: a subprocess starts its own workers for that loader."""
    for node in reach.nodes:
        if (
            objects.is_a(node.value, "torch.utils.data.dataloader", "_BaseDataLoaderIter")
            and iterator_watch.parent_of_workers(node.value)
            and not objects.attributes(node.value).get("_shutdown")
            and not (node.parent and objects.is_a(node.parent.value, "torch.utils.data", "DataLoader"))
        ):
            return node.path
    return None


def run_cell(shell: Any, cell: Cell, options: Options, frontend: Frontend) -> Outcome:
    choice = choose(shell, cell, options)
    supervisor = Supervisor(options, frontend, choice.name, choice.reason)
    run = supervisor.run
    run.cell = secrets.mask(cell.text[:50_000])
    run.notes += choice.notes
    own_exception = choice.launch(shell, cell, supervisor)
    del choice  # it holds the user's objects, and the kernel's last traceback will hold this frame
    return conclude(supervisor, own_exception)
