"""The state of one of the notebook's objects as the cell left it, and writing that into the original."""

from __future__ import annotations

import sys
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType
from typing import IO, Any

import numpy as np

from dlmagic.introspect import arrays, code, generators, objects
from dlmagic.launch.keep.kinds import closure_of, kind_of
from dlmagic.launch.pickling.arrays import memory_of

_CHUNK = 4 << 20


@dataclass
class Update:
    target: Any
    cls: type | None = None  # if it changed, as a lazy module's does
    attributes: dict[str, Any] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    contents: Any = None  # items, a generator's state, or a tensor's data, requires_grad and grad
    inside: list[Any] = field(default_factory=list)  # listed only so that they get updates of their own

    def set_attributes(self) -> None:
        """Past `__setattr__` and properties, which have already run in the cell."""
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
            base = base_of(target)
            base.clear(target)
            if issubclass(base, dict):
                for key, item in contents:
                    base.__setitem__(target, key, item)
            else:
                (base.extend if base in (list, deque) else base.update)(target, contents)


def why(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def base_of(container: Any) -> Any:
    return OrderedDict if issubclass(type(container), OrderedDict) else objects.container_base(type(container))


def _set_tensor(tensor: Any, data: Any, requires_grad: bool | None, grad: Any) -> None:
    with sys.modules["torch"]._C.DisableTorchFunction():
        if requires_grad is not None:
            tensor.grad, tensor.requires_grad = None, False
        if data is not None and (arrays.storage_of(data) is None or _place(data) != _place(tensor)):
            tensor.data = data
        if requires_grad is not None:
            tensor.requires_grad, tensor.grad = requires_grad, grad


def _place(tensor: Any) -> Any:
    storage = arrays.storage_of(tensor)
    return storage is not None and (
        storage._cdata,
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset(),
    )


@dataclass
class Fill:
    """Bytes in the file that belong in the memory of an array, or of a storage."""

    target: Any
    offset: int
    size: int

    def read_from(self, file: IO[bytes]) -> None:
        """Only what differs is written: the rest may be mapped from a file, or read-only."""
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
    """Of a storage or an array, in C order. Only an array in another order is copied."""
    if arrays.is_array(value):
        return np.ascontiguousarray(np.ndarray.view(value, np.ndarray)).reshape(-1).view(np.uint8)
    return np.frombuffer(memory_of(value), np.uint8)
