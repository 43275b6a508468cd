"""Finds the locks, thread pools, connections and large containers in a walk. They matter across a fork."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from dlmagic.introspect import arrays, code, descriptors, objects
from dlmagic.introspect.code import per_class
from dlmagic.introspect.walk import Node, Walk
from dlmagic.record.state import Holding, HoldingKind

MAX_HOLDINGS = 16
MANY_OBJECTS = 5000
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_HANDLE_VERBS = {"read", "seek", "begin", "cursor", "execute", "fetch", "recv", "demux", "query"}

# Both are facts about this process, set once when it is forked.
# Threads that were running when this process was forked, by id(); True if the fork was dlmagic's own.
lost_threads: dict[int, bool] = {}
lost_pools: list[str] = []  # the packages whose pools dlmagic's own fork left without threads


def running_threads() -> list[int]:
    return [id(thread) for thread in threading.enumerate() if thread is not threading.current_thread()]


@per_class
def is_native_handle(cls: type) -> bool:
    """Whether the class is a native one that is opened, read and closed, like a database connection."""
    if code.module_of(cls).partition(".")[0] in ("_io", "io", "builtins", "socket", "_socket", "mmap"):
        return False
    native = {name for base in cls.__mro__ for name, item in vars(base).items() if type(item) is not FunctionType}
    return bool(native & {"close", "release"}) and bool(native & _HANDLE_VERBS)


def is_handle(value: Any) -> bool:
    """Whether the value is, or wraps, something that is opened and closed."""
    return code.lookup(type(value), "close") is not None or (arrays.is_array(value) and arrays.backing_map(value))


def _is_held(value: Any) -> bool:
    if type(value) in (threading.Semaphore, threading.BoundedSemaphore):
        return bool(value._value == 0)
    if type(value) is threading.Condition:
        value = vars(value)["_lock"]
    return type(value) in _LOCKS and repr(value).startswith("<locked")


def find(walk: Walk) -> Iterator[tuple[Holding, Node]]:
    for node in walk.nodes:
        value, cls = node.value, type(node.value)
        if cls in objects.SCALARS:
            continue
        if _is_held(value):
            yield _holding("held-lock", node.wrapper()), node
        elif code.module_of(cls) == "multiprocessing.synchronize" and "Event" not in cls.__name__:
            yield _holding("process-lock", node), node
        elif id(value) in lost_threads and threading.Thread in cls.__mro__:
            yield _holding("lost-threads", node.wrapper(), lost_before_cell=lost_threads[id(value)]), node
        elif is_native_handle(cls) or descriptors.descriptor_of(value) is not None:
            yield _holding("connection" if is_native_handle(cls) else "descriptor", node.wrapper()), node
        elif (count := _python_objects(value)) >= MANY_OBJECTS:
            yield _holding("objects", node, count=count, bytes=_object_bytes(value, count)), node


def survey(walk: Walk) -> list[Holding]:
    unique = {(holding.kind, holding.path): holding for holding, _ in find(walk) if holding.kind != "descriptor"}
    return list(unique.values())[:MAX_HOLDINGS]


def notebook_definitions(walk: Walk) -> list[Holding]:
    """Classes and functions that pickle refers to as `__main__.name`."""
    found: dict[str, Holding] = {}
    for node in walk.nodes:
        value = node.value
        definition = value if type(value) is FunctionType or type in type(value).__mro__ else type(value)
        module = definition.__module__ if type(definition) is FunctionType else code.module_of(definition)
        if module == "__main__" and "<" not in node.path and (node.holder or not node.parent):
            found.setdefault(definition.__name__, Holding("definition", node.path, definition.__name__, node.holder))
    return list(found.values())[:MAX_HOLDINGS]


def _holding(kind: HoldingKind, node: Node, **facts: Any) -> Holding:
    return Holding(kind, node.path, node.type, node.holder, module=code.module_of(type(node.value)), **facts)


def _object_arrays(value: Any) -> list[Any]:
    """The arrays of Python objects that a numpy array or a table consists of."""
    parts = arrays.inside(value) if code.adapter_for(type(value)).is_table else [value]
    return [part for part in parts if arrays.is_array(part) and arrays.dtype_of(part) == "object"]


def _python_objects(value: Any) -> int:
    if objects.container_base(type(value)):
        return objects.size(value)
    return sum(array.size for array in _object_arrays(value))


def _object_bytes(value: Any, count: int) -> int:
    if objects.container_base(type(value)):
        return objects.estimate_bytes(value)
    some = [item for array in _object_arrays(value) for item in array.flat[:8]]
    return count * sum(map(objects.estimate_bytes, some)) // len(some)
