"""The table of the notebook's objects, and how each kind of object is updated in place."""

from __future__ import annotations

import array
import contextlib
import enum
import functools
import gc
import io
import types
from collections.abc import Iterable
from typing import Any, Literal

from dlmagic.introspect import arrays, code, generators, objects

# "process-bound" is only ever referred to, and "immutable" has nothing to update.
# "native" has state that Python cannot set, so it is copied if it can be.
Kind = Literal["process-bound", "immutable", "definition", "python", "tensor", "array", "buffer", "stream", "native"]
Table = dict[int, Any]  # objects, under keys that the kernel and the subprocess agree on

_IMMUTABLE = (types.ModuleType, types.CodeType, enum.Enum, enum.EnumMeta)
_ONLY_REFERRING = (tuple, frozenset, types.MethodType, types.BuiltinFunctionType, functools.partial)
_RUNNING = (types.FrameType, types.GeneratorType, types.TracebackType)
# These modules' objects belong to their process, and lead to all else that is in it.
_PROCESS_BOUND = tuple(
    f"{name}."
    for name in "logging threading multiprocessing concurrent asyncio subprocess typing IPython ipykernel ipywidgets "
    "traitlets comm zmq tqdm dlmagic".split()
)


@code.per_class
def kind_of(cls: type) -> Kind:
    is_iterator = any(base.__name__ == "_BaseDataLoaderIter" for base in cls.__mro__)
    if issubclass(cls, _IMMUTABLE) or code.module_of(cls) == "pyarrow.lib":  # whose tables may be mapped from disk
        return "immutable"
    if issubclass(cls, type | types.FunctionType):
        return "definition"
    if issubclass(cls, _RUNNING) or f"{code.module_of(cls)}.".startswith(_PROCESS_BOUND) or is_iterator:
        return "process-bound"
    if arrays.is_array_type(cls):
        return "array" if code.lookup(cls, "__array_interface__") else "tensor"
    if cls in (bytearray, array.array):
        return "buffer"
    if cls in (io.BytesIO, io.StringIO):
        return "stream"
    if objects.container_base(cls):
        return "native" if objects.container_base(cls) in (tuple, frozenset) else "python"
    return "native" if code.is_native(cls) and cls is not types.SimpleNamespace else "python"


def is_copied(value: Any) -> bool:
    """Whether a new object takes its place. One that cannot be pickled, such as a lock or a file, stays as it is."""
    if kind_of(type(value)) != "native" or generators.is_generator(value):
        return False
    with contextlib.suppress(Exception):
        return type(value) in (tuple, frozenset) or bool(value.__reduce_ex__(5))
    return False


def variables(value: Any) -> dict[str, Any]:
    """An instance's attributes, the data of one of the notebook's classes, or the closure of one of its functions."""
    if kind_of(type(value)) != "definition":
        return objects.attributes(value)
    if isinstance(value, type):
        members = vars(value).items() if code.module_of(value) == "__main__" else ()
        data = ((name, item) for name, item in members if code.lookup(type(item), "__get__") is None)
        return {name: item for name, item in data if not name.startswith(("__", "_abc_"))}
    cells = closure_of(value) if value.__globals__.get("__name__") == "__main__" else {}
    return {name: cell.cell_contents for name, cell in cells.items() if gc.get_referents(cell)}  # else it is empty


def closure_of(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def torchscript_tensors(value: Any) -> list[Any]:
    """The weights of a TorchScript module, which are not among its attributes."""
    return [*value.parameters(), *value.buffers()] if objects.is_a(value, "torch.jit", "ScriptModule") else []


def table_of(kept: Iterable[Any], others: Iterable[Any], namespace: dict[str, Any]) -> Table:
    """The table for a fork, which keeps every id: all that `kept` holds, and the `others` that it may come to hold."""
    table: Table = {id(namespace): namespace}
    level = list(kept)
    while level:
        found = {id(value): value for value in level if type(value) not in objects.SCALARS and id(value) not in table}
        table.update(found)
        inside = [value for value in found.values() if _has_parts_to_update(type(value))]
        level = gc.get_referents(*inside) + [part for value in found.values() for part in _other_parts(value)]
    for value in others:
        table |= {id(each): each for each in (value, *_other_parts(value)) if type(each) not in objects.SCALARS}
    return table


@code.per_class
def _has_parts_to_update(cls: type) -> bool:
    # A native object is rebuilt from its parts before any update, so those must be copies.
    return kind_of(cls) in ("python", "tensor", "array", "buffer", "stream") or issubclass(cls, _ONLY_REFERRING)


def _other_parts(value: Any) -> list[Any]:
    """The parts that are not found by following the garbage collector's references."""
    kind = kind_of(type(value))
    if kind == "definition":
        return list(variables(value).values())
    if kind == "tensor":
        return [arrays.grad_of(value)]
    return [arrays.attribute(value, "base")] if kind == "array" else torchscript_tensors(value)
