"""The kernel's side of --keep: reading what the subprocess wrote, and updating the notebook's objects with it."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import tempfile
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from dlmagic.introspect import arrays, code, generators, objects
from dlmagic.launch.keep.kinds import Table, closure_of, kind_of
from dlmagic.launch.pickling.arrays import memory_of, read_buffer
from dlmagic.record.model import Finding, Run
from dlmagic.system import fds, proc
from dlmagic.transport.events import Kept

_MAX_NOTES = 20
_CHUNK = 4 << 20

# What is pickled in place of an object of the table, or of the storage of one of its tensors.
Reference = tuple[Literal["object", "storage"], int]


class Handover(NamedTuple):
    table: Table
    path: str  # of the file that the subprocess writes. It is read only once whole, so no model is left half updated


@contextlib.contextmanager
def open_handover(table: Table) -> Iterator[Handover]:
    in_memory = proc.HAS_PROC and hasattr(os, "memfd_create")  # which a full disk does not stop
    fd, path = (os.memfd_create("dlmagic-keep"), "") if in_memory else tempfile.mkstemp(prefix="dlmagic-")
    fds.own_descriptors.add(fd)
    try:
        yield Handover(table, path or f"/proc/{os.getpid()}/fd/{fd}")
    finally:
        fds.close_own(fd)
        if path:
            os.unlink(path)


def update_notebook(given: Handover, sent: Kept | None, names: list[str], namespace: dict[str, Any], run: Run) -> None:
    """Apply what the subprocess sent, and record which names arrived and what did not."""
    left = sent.left if sent else dict.fromkeys(names, "the cell's process ended before it could send it")
    if sent and sent.start is not None:
        with open(given.path, "rb") as file:
            try:
                values, updates = _read(file, sent, given.table)
            except Exception as error:
                values, updates, left = {}, [], dict.fromkeys(names, error_text(error))
            left.update(_apply(file, updates))
        if sent.hooks and (hooks := sys.modules.get("torch.utils.hooks")):  # or a new hook would replace a kept one
            hooks.RemovableHandle.next_id = max(hooks.RemovableHandle.next_id, sent.hooks)
        namespace.update(values)
        run.kept = list(values)
    fix = "--launch kernel keeps every name without copying."
    for name, cause in list(left.items())[:_MAX_NOTES]:
        run.notes.append(Finding("not-kept", "info", f"--keep could not copy {name}: {cause}.", fix=fix))


def _read(file: IO[bytes], sent: Kept, table: Table) -> tuple[dict[str, Any], list[ObjectUpdate | MemoryUpdate]]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: Reference) -> Any:
            what, key = reference
            return arrays.storage_of(table[key]) if what == "storage" else table[key]

    file.seek(sent.start or 0)
    # Batches from workers are in shared memory, where each would cost the kernel a descriptor.
    buffers = [read_buffer(file, "tensor" if kind == "shared tensor" else kind, size) for kind, size in sent.layout]
    unpickler = Unpickler(file, buffers=buffers)
    return unpickler.load(), list(iter(unpickler.load, None))


def _apply(file: IO[bytes], updates: list[ObjectUpdate | MemoryUpdate]) -> Iterator[tuple[str, str]]:
    """Apply the updates, and yield what failed and why. Attributes go before contents: a key's hash may use them."""
    steps: list[tuple[Any, Callable[[], None]]]
    steps = [(each.target, functools.partial(each.read, file)) for each in updates if isinstance(each, MemoryUpdate)]
    steps += [(each.target, each.set_attributes) for each in updates if isinstance(each, ObjectUpdate)]
    steps += [(each.target, each.set_contents) for each in updates if isinstance(each, ObjectUpdate)]
    for target, step in steps:
        try:
            step()
        except Exception as error:
            yield f"the changes to a {type(target).__name__}", error_text(error)


@dataclass
class ObjectUpdate:
    """The state of one of the notebook's objects as the cell left it."""

    target: Any
    cls: type | None = None  # if it changed, as a lazy module's does
    attributes: dict[str, Any] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    contents: Any = None  # items, a generator's state, or a tensor's data, requires_grad and grad
    inside: list[Any] = field(default_factory=list)  # listed only so that they get updates of their own

    def set_attributes(self) -> None:
        """Write them directly: `__setattr__` and properties have already run in the cell."""
        target = self.target
        if self.cls:
            object.__setattr__(target, "__class__", self.cls)
        for name, value in self.attributes.items():
            if isinstance(target, type):
                type.__setattr__(target, name, value)
            elif type(target) is FunctionType:
                closure_of(target)[name].cell_contents = value
            elif type(slot := code.lookup(type(target), name)) is MemberDescriptorType:
                slot.__set__(target, value)
            else:
                objects.instance_dict(target)[name] = value
        for name in objects.attributes(target).keys() & self.deleted:
            if type(slot := code.lookup(type(target), name)) is MemberDescriptorType:
                slot.__delete__(target)
            else:
                del objects.instance_dict(target)[name]

    def set_contents(self) -> None:
        target, contents, kind = self.target, self.contents, kind_of(type(self.target))
        if contents is None:
            return
        if kind == "tensor":
            _set_tensor(target, *contents)
        elif kind == "array":
            np.ndarray.view(target, np.ndarray)[...] = contents
        elif kind == "buffer":
            target[:] = contents
        elif kind == "stream":
            target.__setstate__(contents)
        elif kind == "native":
            generators.set_state(target, contents)
        else:
            base = builtin_base(target)
            base.clear(target)
            if issubclass(base, dict):
                for key, item in contents:
                    base.__setitem__(target, key, item)
            else:
                (base.extend if base in (list, deque) else base.update)(target, contents)


def error_text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def builtin_base(container: Any) -> Any:
    return OrderedDict if issubclass(type(container), OrderedDict) else objects.container_base(type(container))


def _set_tensor(tensor: Any, data: Any, requires_grad: bool | None, grad: Any) -> None:
    with sys.modules["torch"]._C.DisableTorchFunction():
        if requires_grad is not None:
            tensor.grad, tensor.requires_grad = None, False
        if data is not None and (arrays.storage_of(data) is None or _view_of(data) != _view_of(tensor)):
            tensor.data = data
        if requires_grad is not None:
            tensor.requires_grad, tensor.grad = requires_grad, grad


def _view_of(tensor: Any) -> Any:
    """Which memory a tensor shows, and how. None if it has no single storage."""
    if (storage := arrays.storage_of(tensor)) is None:
        return None
    return storage._cdata, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


@dataclass
class MemoryUpdate:
    """Bytes in the file that belong in the memory of an array, or of a storage."""

    target: Any
    offset: int
    size: int

    def read(self, file: IO[bytes]) -> None:
        """Copy them into the target, only where they differ: the rest may be mapped from a file, or read-only."""
        target = self.target
        file.seek(self.offset)
        if arrays.is_array(target) and not target.flags.c_contiguous:
            np.ndarray.view(target, np.ndarray).flat = np.frombuffer(file.read(self.size), target.dtype)
            return
        if not arrays.is_array(target) and target.nbytes() != self.size:
            target.resize_(self.size)
        memory = bytes_of(target)
        for start in range(0, self.size, _CHUNK):
            part = memory[start : start + _CHUNK]
            if not np.array_equal(part, new := np.frombuffer(file.read(part.size), np.uint8)):
                part[:] = new


def bytes_of(value: Any) -> Any:
    """The bytes of a storage or an array, in C order. Only an array in another order is copied."""
    if arrays.is_array(value):
        return np.ascontiguousarray(np.ndarray.view(value, np.ndarray)).reshape(-1).view(np.uint8)
    return np.frombuffer(memory_of(value), np.uint8)
