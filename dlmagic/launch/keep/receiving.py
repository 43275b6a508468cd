"""The kernel's side of --keep."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from dlmagic.introspect import arrays
from dlmagic.launch.keep.kinds import Table
from dlmagic.launch.keep.updates import Fill, Update, why
from dlmagic.launch.pickling.arrays import receive
from dlmagic.record.model import Finding, Run
from dlmagic.system import fds, proc
from dlmagic.transport.events import Kept

_MAX_NOTES = 20


@dataclass
class Handover:
    """The subprocess writes to a file, which is read only once it is whole, so no model is left half updated."""

    table: Table
    path: str


@contextlib.contextmanager
def handover(table: Table) -> Iterator[Handover]:
    in_memory = proc.HAS_PROC and hasattr(os, "memfd_create")  # which a full disk does not stop
    fd, path = (os.memfd_create("dlmagic-keep"), "") if in_memory else tempfile.mkstemp(prefix="dlmagic-")
    fds.own_descriptors.add(fd)
    try:
        yield Handover(table, path or f"/proc/{os.getpid()}/fd/{fd}")
    finally:
        fds.close_own(fd)
        if path:
            os.unlink(path)


def take_over(given: Handover, sent: Kept | None, names: list[str], namespace: dict[str, Any], run: Run) -> None:
    """Updates the notebook, and records which names arrived and what did not."""
    left = sent.left if sent else dict.fromkeys(names, "the cell's process ended before it could send it")
    if sent and sent.start is not None:
        with open(given.path, "rb") as file:
            try:
                values, steps = _read(file, sent, given.table)
            except Exception as error:
                values, steps, left = {}, [], dict.fromkeys(names, why(error))
            left.update(_update(file, steps))
        if sent.hooks and (hooks := sys.modules.get("torch.utils.hooks")):  # or a new hook would replace a kept one
            hooks.RemovableHandle.next_id = max(hooks.RemovableHandle.next_id, sent.hooks)
        namespace.update(values)
        run.kept = list(values)
    fix = "--launch kernel keeps every name without copying."
    for name, cause in list(left.items())[:_MAX_NOTES]:
        run.notes.append(Finding("not-kept", "info", f"--keep could not copy {name}: {cause}.", fix=fix))


def _read(file: IO[bytes], sent: Kept, table: Table) -> tuple[dict[str, Any], list[Update | Fill]]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: str) -> Any:
            what, key = reference.split()
            return arrays.storage_of(table[int(key)]) if what == "storage" else table[int(key)]

    file.seek(sent.start or 0)
    # Batches from workers are in shared memory, where each would cost the kernel a descriptor.
    buffers = [receive(file, kind.removeprefix("shared "), size) for kind, size in sent.layout]
    unpickler = Unpickler(file, buffers=buffers)
    return unpickler.load(), list(iter(unpickler.load, None))


def _update(file: IO[bytes], steps: list[Update | Fill]) -> Iterator[tuple[str, str]]:
    """Attributes come before contents, since a key's hash may depend on them."""
    updates = [step for step in steps if isinstance(step, Update)]
    actions: list[tuple[Any, Any]] = [
        (step, lambda fill: fill.read_from(file)) for step in steps if isinstance(step, Fill)
    ]
    actions += [(update, action) for action in (Update.set_attributes, Update.set_contents) for update in updates]
    for step, action in actions:
        try:
            action(step)
        except Exception as error:
            yield f"the changes to a {type(step.target).__name__}", why(error)
