"""Pickling arrays and tensors out of band: their bytes go straight from the sender's memory to the receiver's."""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import sys
from typing import IO, Any, Literal

from dlmagic.errors import CannotSend
from dlmagic.introspect import arrays, objects
from dlmagic.launch.pickling import files

_SMALL_BASE = 64 << 20

BufferKind = Literal["bytes", "tensor", "shared tensor"]
Layout = list[tuple[BufferKind, int]]  # each buffer's kind and size


class Buffers:
    """Collects a pickle's out-of-band buffers. It refers to their memory, and copies nothing."""

    def __init__(self) -> None:
        self.views: list[memoryview] = []
        self.layout: Layout = []
        # By the address of torch's record of it: one object for each storage, so that tensors go on sharing it.
        self._storages: dict[int, tuple[Any, pickle.PickleBuffer]] = {}
        self._kinds: dict[int, BufferKind] = {}

    def add(self, buffer: pickle.PickleBuffer) -> None:
        self.views.append(buffer.raw())
        self.layout.append((self._kinds.get(id(buffer), "bytes"), self.views[-1].nbytes))

    def reduce(self, value: Any) -> Any:
        """The pickle recipe of a storage, a memory map, a view or a tensor with a gradient; else None."""
        numpy = sys.modules.get("numpy")
        if numpy and type(value) in (numpy.ndarray, numpy.memmap):
            return _reduce_array(value, numpy)
        if objects.is_a(value, "torch.storage", "TypedStorage") and value._untyped_storage.device.type == "cpu":
            storage, _ = self._register(value._untyped_storage)
            return _typed, (storage, value.dtype)
        if objects.is_a(value, "torch.storage", "UntypedStorage") and value.device.type == "cpu":
            _, buffer = self._register(value)
            self._kinds[id(buffer)] = "shared tensor" if value.is_shared() else "tensor"
            return _untyped, (buffer,)
        if objects.is_a(value, "torch.nn.parameter", "UninitializedTensorMixin"):  # torch's own drops the last two
            return type(value), (value.requires_grad, value.device, value.dtype)
        if arrays.is_tensor(value) and (grad := arrays.grad_of(value)) is not None:  # torch's own recipe drops it
            return *value.__reduce_ex__(5), grad, None, None, _set_grad
        return None

    def _register(self, storage: Any) -> tuple[Any, pickle.PickleBuffer]:
        return self._storages.setdefault(storage._cdata, (storage, pickle.PickleBuffer(memory_of(storage))))


def read_buffer(stream: IO[bytes], kind: BufferKind, size: int) -> Any:
    """Read into memory that is allocated as the sender's was, so that a tensor can still be resized or shared."""
    if kind == "bytes":
        target = memory = bytearray(size)
    else:
        import torch

        target = torch.UntypedStorage(size)
        memory = memory_of(target.share_memory_() if kind == "shared tensor" else target)
    if stream.readinto(memory) != size:  # type: ignore[attr-defined]
        raise EOFError("the kernel stopped sending")
    return target


def memory_of(storage: Any) -> Any:
    return (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()) if storage.nbytes() else bytearray()


def _set_grad(tensor: Any, grad: Any) -> None:
    tensor.grad = grad


def _untyped(storage: Any) -> Any:
    return storage


def _typed(storage: Any, dtype: Any) -> Any:
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _reduce_array(array: Any, numpy: Any) -> Any:
    root = array
    while isinstance(root.base, numpy.ndarray):
        root = root.base
    mapped = isinstance(root.base, mmap.mmap) and getattr(root, "filename", None) is not None
    if root is array:
        return _reduce_memmap(array) if mapped else None
    # A view stays one, so that it costs nothing and writes still show through, unless it is a sliver of its base.
    worth_it = mapped or root.nbytes < max(_SMALL_BASE, 16 * array.nbytes)
    if not worth_it or not root.flags.forc or root.dtype.hasobject or not array.size:
        return None
    offset = array.ctypes.data - root.ctypes.data
    return _view, (type(array), root, offset, array.shape, array.dtype, array.strides, array.flags.writeable)


def _reduce_memmap(array: Any) -> Any:
    path = os.fspath(array.filename)
    if not os.path.isfile(path):
        raise CannotSend(f"{path} has been moved or deleted since it was mapped")
    files.check_not_shrunk(path, array.offset + array.nbytes)
    if array.mode == "c":
        raise CannotSend("it is a copy-on-write memory map, whose changes are in no file")
    mode, order = "r" if array.mode == "r" else "r+", "C" if array.flags.c_contiguous else "F"
    return type(array), (path, array.dtype, mode, array.offset, array.shape, order)


def _view(cls: Any, root: Any, offset: int, shape: Any, dtype: Any, strides: Any, writeable: bool) -> Any:
    view = sys.modules["numpy"].ndarray.__new__(cls, shape, dtype, root, offset, strides)
    if hasattr(root, "_mmap") and cls is type(root):
        view.__array_finalize__(root)
    view.flags.writeable = writeable and root.flags.writeable
    return view
