"""Reading tensors and numpy arrays in place."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import sys
import zlib
from typing import Any

import numpy as np

from dlmagic.probe.caching import per_class

_NUMPY_NAMES = {"bfloat16": "uint16"}  # viewed as its bits
_PLAIN = contextlib.nullcontext()
_MEMORY = ctypes.c_char * (sys.maxsize >> 8)  # one type for every size: ctypes keeps each array type that it makes


@per_class
def _family(cls: type) -> str:
    if np.ndarray in cls.__mro__:
        return "numpy"
    if np.generic in cls.__mro__:
        return "scalar"
    return "torch" if getattr(sys.modules.get("torch"), "Tensor", None) in cls.__mro__ else ""


def is_tensor(value: Any) -> bool:
    return _family(type(value)) == "torch"


def is_array_type(cls: type) -> bool:
    return _family(cls) in ("numpy", "torch")


def is_array(value: Any) -> bool:
    return is_array_type(type(value))


def is_numpy_scalar(value: Any) -> bool:
    return _family(type(value)) == "scalar"


def _without_overrides(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    return _PLAIN if type(tensor) is torch.Tensor else torch._C.DisableTorchFunctionSubclass()


@functools.lru_cache(256)
def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return {"U": "str", "S": "bytes"}.get(dtype.kind) or str(dtype.name)
    return str(dtype).removeprefix("torch.")


def dtype_of(value: Any) -> str:
    """Empty for what is neither an array nor a numpy scalar."""
    family = _family(type(value))
    if family == "torch":
        with _without_overrides(value):
            return _dtype_name(value.dtype)
    return _dtype_name(value.dtype) if family else ""


def shape_of(value: Any) -> list[int]:
    if not is_tensor(value):
        return list(value.shape)
    with _without_overrides(value):
        return [] if value.is_nested else list(value.shape)


def requires_grad(value: Any) -> bool:
    if not is_tensor(value):
        return False
    with _without_overrides(value):
        return bool(value.requires_grad)


def nbytes(value: Any) -> int:
    if not is_tensor(value):
        return int(value.nbytes)
    with _without_overrides(value):
        return int(value.numel() * value.element_size())


def held_bytes(value: Any) -> int:
    """A small view keeps the whole of its base alive."""
    if is_tensor(value):
        with _without_overrides(value):
            base = value._base
    else:
        base = value.base
    return nbytes(base if is_array(base) else value)


def view(value: Any) -> Any:
    """A numpy view of an array or of a dense CPU tensor, else None. It is valid while `value` lives.

    Tensor.numpy() is avoided because it marks the storage as not resizable, and torch's own
    operations because they would start its thread pool.
    """
    family = _family(type(value))
    if family == "numpy":
        return np.ndarray.view(value, np.ndarray)
    if family != "torch":
        return None
    with _without_overrides(value):
        try:
            if not value.is_cpu or value.is_nested:
                return None
            address, strides, shape = value.data_ptr(), value.stride(), value.shape
            name = _dtype_name(value.dtype)
            dtype = np.dtype(_NUMPY_NAMES.get(name, name))
            span = (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))) * dtype.itemsize
            if 0 in shape:
                return np.empty(shape, dtype)
            if not address:
                return None
        except (RuntimeError, TypeError):  # sparse, quantised, or a subclass with no storage
            return None
    memory = _MEMORY.from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory)[:span], strides=[step * dtype.itemsize for step in strides])


def numbers(value: Any) -> Any:
    """Like `view`, with bfloat16 widened so that it can be computed on."""
    array = view(value)
    if array is not None and dtype_of(value) == "bfloat16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array


def digest(array: Any, limit: int | None = None) -> int:
    """With `limit`, only about that many evenly spread elements count."""
    if limit and array.size > limit:
        array = array.flat[:: array.size // limit | 1]
    if array.dtype.hasobject:
        return zlib.crc32(repr([item if type(item) in (str, int, float) else id(item) for item in array.flat]).encode())
    return zlib.crc32(array.data if array.flags.c_contiguous and array.dtype.kind in "biufc" else array.tobytes())


def non_finite(value: Any) -> str:
    """Returns "nan", "inf", or an empty string."""
    if type(value) is float or isinstance(value, np.floating):
        return "" if math.isfinite(value) else "nan" if math.isnan(value) else "inf"
    if "float" not in dtype_of(value):
        return ""
    array = numbers(value)
    if array is None or np.isfinite(array).all():
        return ""
    return "nan" if np.isnan(array).any() else "inf"


def backing_map(value: Any) -> Any:
    """The mmap behind a numpy array, if there is one."""
    while _family(type(value)) == "numpy" or type(value) is memoryview:
        value = value.obj if type(value) is memoryview else value.base
    return value if type(value) is mmap.mmap else None


def storage_of(tensor: Any) -> Any:
    """None for a sparse or other tensor that has no single storage."""
    with _without_overrides(tensor), contextlib.suppress(RuntimeError):
        return tensor.untyped_storage()
    return None


def inside(value: Any) -> list[Any] | None:
    """The numpy arrays that hold a pandas table or a loaded Pillow image; None for anything else."""
    bases = type(value).__mro__
    if getattr(sys.modules.get("pandas.core.generic"), "NDFrame", None) in bases:
        blocks = (
            getattr(block.values, "_ndarray", block.values) for block in getattr(vars(value).get("_mgr"), "blocks", ())
        )
        return [block for block in blocks if is_array(block)]
    image = getattr(sys.modules.get("PIL.Image"), "Image", None)
    if image in bases and not vars(value).get("tile"):  # with tiles left, reading it would load it
        with contextlib.suppress(ValueError):
            return [np.frombuffer(image.tobytes(value), np.uint8)]
    return None


def is_shared(value: Any) -> bool:
    """Whether writes to it may be seen by other processes."""
    if is_tensor(value):
        with _without_overrides(value):
            return view(value) is None or bool(storage_of(value).is_shared())
    base = value
    while _family(type(base)) == "numpy":
        base = base.base
    return is_shared(base) if is_tensor(base) else base is not None and type(base) not in (bytes, bytearray)


def summary(value: Any) -> str:
    shape, array = shape_of(value), view(value)
    text = f"{type(value).__name__}({dtype_of(value)}, shape {tuple(shape)}"
    if array is not None and 0 < array.size <= 4 and array.dtype.kind in "biuf" and backing_map(value) is None:
        text += ", " + " ".join(f"{number:.6g}" for number in numbers(value).flat)
    return text + ")"
