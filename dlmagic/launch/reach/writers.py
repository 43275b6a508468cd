"""Writers that keep state in the kernel's memory, such as an open zip, HDF5 file or database.

A subprocess would write through a copy of that state. The kernel's own would know nothing of it, and its next
write or close() would corrupt the file or drop what the cell wrote.
"""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from logging.handlers import BaseRotatingHandler, TimedRotatingFileHandler, WatchedFileHandler
from types import BuiltinFunctionType, CodeType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple

from dlmagic.adapters.base import Usage
from dlmagic.introspect import code, descriptors, objects, variables
from dlmagic.introspect.walk import Node
from dlmagic.launch.reach.walk import CLOSING_METHODS, Reach, describe
from dlmagic.record.model import Finding
from dlmagic.system import fds, proc

_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_PASS_THROUGH = ("functools", "tempfile", "codecs", "encodings", "_csv", "csv")
_NOT_FILES = ("_io", "_thread", "_multiprocessing", "_socket", "_ssl", "mmap", "numpy", "select", "torch")
_ADDING = frozenset({"append", "appendleft", "extend", "add", "update", "setdefault", "put"})
_WRITE_MODES = frozenset(mode + suffix for mode in "wax" for suffix in ("", "b", "t", "+", "b+", "+b"))
_HANDLERS = (logging.StreamHandler, logging.FileHandler, BaseRotatingHandler, WatchedFileHandler)
_LOGS_AT_ONCE = [handler.emit for handler in _HANDLERS]
_MAX_WRAPPERS = 3


class Writer(NamedTuple):
    reason: str
    descriptors: list[int]


def find(reach: Reach) -> Writer | None:
    return next(_python_writers(reach), None) or _native_writer(reach) or next(_deferred_writers(reach), None)


def find_replaced(source: str, namespace: dict[str, Any]) -> Writer | None:
    """A writer that the cell closes by setting its name. Left open in the kernel, it would write into the new file."""
    names = variables.names_set(source) & namespace.keys() if open_for_writing() else ()
    return find(Reach({name: namespace[name] for name in names}, "", namespace)) if names else None


def uncommitted(reach: Reach) -> dict[int, Finding]:
    """A note for each connection with an open transaction. Its SQL may come from beyond reach, such as a file."""
    notes: dict[int, Finding] = {}
    for node in reach.nodes:
        adapter = code.adapter_for(type(node.value))
        if adapter.has_uncommitted_changes(connection := adapter.connection_of(node.value)):
            title = f"The cell left a transaction open on {describe(node)}, and its changes ended with the subprocess."
            fix = "Commit inside the cell, or use --launch kernel."
            notes.setdefault(id(connection), Finding("cut-off", "info", title, fix=fix))
    return notes


def _is_read_only(handle: Any, reach: Reach) -> bool:
    adapter = code.adapter_for(type(handle))
    if not adapter.classes:
        return objects.attributes(handle).get("_readonly") is True
    holders = (type(node.value) for node in reach.holders.get(id(adapter.connection_of(handle)), ()))
    plain = ("builtins", "functools", code.module_of(type(handle)))
    by_library = any(not code.is_user_class(cls) and code.module_of(cls) not in plain for cls in holders)
    return adapter.is_read_only(handle, Usage(reach.words, reach.texts, by_library))


def plain_files(values: Iterable[Any]) -> list[Any]:
    """Python's own files that are open for writing. Flushed in both processes, they are safe to share."""
    return [value for value in values if type(value) in _PLAIN_FILES and _is_writable(value)]


def flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def follow_rotated_logs() -> None:
    """Reopen each log file that a subprocess has moved aside and begun anew."""
    for reference in list(logging._handlerList):  # type: ignore[attr-defined]
        if isinstance(handler := reference(), BaseRotatingHandler) and handler.stream:
            with contextlib.suppress(OSError, ValueError), handler.lock or contextlib.nullcontext():
                if not os.path.samestat(os.fstat(handler.stream.fileno()), os.stat(handler.baseFilename)):
                    handler.stream.close()
                    handler.stream = handler._open()
                    if isinstance(handler, TimedRotatingFileHandler):
                        handler.rolloverAt = handler.computeRollover(int(time.time()))


def _is_writable(file: Any) -> bool:
    """Whether it is open for writing. False unless all its layers are Python's own, so that no other code runs."""
    with contextlib.suppress(ValueError):  # closed or detached
        while type(file) in _PLAIN_FILES[:-1]:
            file = file.buffer if type(file) is io.TextIOWrapper else file.raw
        return type(file) is io.FileIO and file.writable() and file.fileno() > 2
    return False


def _python_writers(reach: Reach) -> Iterator[Writer]:
    for node in reach.nodes:
        value, holder = node.value, None
        if type(value) is io.FileIO and _is_writable(value):
            name, numbers = value.name, [value.fileno()]
            if (status := descriptors.status_of(numbers[0])) and not stat.S_ISCHR(status.st_mode):
                holder = _stateful_holder(reach, value, binary=True)
        elif logging.FileHandler in type(value).__mro__:  # it may not have opened its file yet
            name, numbers = objects.attributes(value).get("baseFilename"), []
            holder = _stateful_holder(reach, value, binary=False) if _passes_through(type(value)) else node
        if holder:
            shown = os.path.basename(name) if isinstance(name, str | os.PathLike) else "a pipe or file"
            yield Writer(f"{describe(holder)} writes to {shown}, and keeps its state in the kernel's memory", numbers)


def _stateful_holder(reach: Reach, file: Any, binary: bool) -> Node | None:
    """The nearest object around the file that keeps state about it.

    Bytes are a format, whose writer has to count them. Text is a log, unless its holder has work left when it closes.
    """
    pending, seen = [(file, binary, 0)], set()
    while pending:
        value, binary, wrappers = pending.pop()
        for holder in reach.holders.get(id(value), ()):
            cls = type(holder.value)
            if (id(holder.value), binary) in seen or logging.Logger in cls.__mro__:
                continue
            seen.add((id(holder.value), binary))
            if cls is FunctionType:
                if any(step.opname == "STORE_DEREF" for step in code.instructions(holder.value.__code__)):
                    return holder
            elif _passes_through(cls):
                text = cls is io.TextIOWrapper or code.module_of(cls).startswith(("codecs", "encodings"))
                pending.append((holder.value, binary and not text, wrappers))
            elif _keeps_state(cls) and (binary or any(code.lookup(cls, name) for name in CLOSING_METHODS)):
                return holder
            elif wrappers < _MAX_WRAPPERS:
                pending.append((holder.value, False, wrappers + 1))
    return None


def _passes_through(cls: type) -> bool:
    plumbing = cls in (*_PLAIN_FILES, MethodType, BuiltinFunctionType) or objects.container_base(cls) is cls
    writes_at_once = code.lookup(cls, "emit") in _LOGS_AT_ONCE
    return plumbing or writes_at_once or code.module_of(cls).partition(".")[0] in _PASS_THROUGH


def _method_code(cls: type) -> dict[str, CodeType]:
    members = ((name, item) for base in reversed(cls.__mro__) for name, item in vars(base).items())
    return {name: function.__code__ for name, item in members for function in code.functions_of(item)}


@code.per_class
def _keeps_state(cls: type) -> bool:
    """Whether its methods change it between opening and closing. A native class cannot be read, and may."""
    bodies = _method_code(cls)
    used = [body for name, body in bodies.items() if name not in ("__init__", "__enter__", "__exit__", "close")]
    steps = (step for body in used for step in code.instructions(body))
    changes = any(step.opname in ("STORE_ATTR", "STORE_SUBSCR") or step.argrepr in _ADDING for step in steps)
    return changes or any(code.names(body) & _ADDING for body in used) or not (bodies or code.is_user_class(cls))


def _deferred_writers(reach: Reach) -> Iterator[Writer]:
    """Objects that open their file only when they are closed, such as a shelf or a buffer of rows."""
    for node in reach.nodes:
        if _writes_when_closed(type(node.value)) and not _is_read_only(node.value, reach):
            yield Writer(f"{describe(node)} holds what it is given in the kernel's memory, and writes it later", [])


@code.per_class
def _writes_when_closed(cls: type) -> bool:
    if not any(type(code.lookup(cls, name)) is FunctionType for name in CLOSING_METHODS):
        return False
    bodies, pending = _method_code(cls), list(CLOSING_METHODS)
    while pending:
        if body := bodies.pop(pending.pop(), None):
            opens = "open" in code.names(body) and "open" not in code.own_attributes(body)
            if opens and any(item in _WRITE_MODES for item in body.co_consts):
                return _keeps_state(cls)
            pending += code.own_attributes(body)
    return False


def _native_writer(reach: Reach) -> Writer | None:
    """A native handle, while a library has a file open for writing. Nothing tells which handle has which file."""
    files = open_for_writing()
    for node in reach.nodes if files else ():
        files.pop(node.value.fileno() if type(node.value) is io.FileIO and not node.value.closed else -1, None)
    handles = (node for node in reach.nodes if closes_natively(type(node.value)))
    handle = next((node for node in handles if not _is_read_only(node.value, reach)), None) if files else None
    if not handle:  # opening a file again joins the handle that has locked it
        files = {fd: path for fd, path in files.items() if _is_locked(fd) and _is_mentioned(path, reach)}
    if not (files := files and _held_natively(files)):
        return None
    names = " and ".join(list(dict.fromkeys(os.path.basename(path) for path in files.values()))[:2])
    user = f"uses {describe(handle)}" if handle else "names that file"
    return Writer(f"a library in the kernel has {names} open for writing, and the cell {user}", list(files))


def open_for_writing() -> dict[int, str]:
    """The paths of the user's regular files, by descriptor."""
    jupyter, found = descriptors.server_logs(), {}
    for fd in proc.open_descriptors() if sys.platform != "win32" else ():
        status = descriptors.status_of(fd) if fd > 2 and fd not in fds.own_descriptors else None
        if status and stat.S_ISREG(status.st_mode) and status.st_ino not in jupyter and descriptors.access(fd)[1]:
            kind, path = descriptors.classify(fd, status)
            if kind == "file":
                found[fd] = path or f"descriptor {fd}"
    return found


def _held_natively(files: dict[int, str]) -> dict[int, str]:
    """Leave out Python's own files, and those that are mapped for sharing, whose state is in the file."""
    python = {value.fileno() for value in gc.get_objects() if type(value) is io.FileIO and not value.closed}
    shared = {path for _, permissions, _, path in proc.mappings(os.getpid()) if permissions == "rw-s"}
    return {fd: path for fd, path in files.items() if fd not in python and path not in shared}


@code.per_class
def closes_natively(cls: type) -> bool:
    """Whether native code closes its instances, so that one may hold a file that Python cannot see."""
    if not code.is_native(cls) or cls in (GeneratorType, CoroutineType, memoryview):
        return False
    natives = (base for base in cls.__mro__ if code.module_of(base).partition(".")[0] not in _NOT_FILES)
    finishers = (vars(base).get(name) for base in natives for name in ("close", "release", "__exit__"))
    return any(callable(finisher) and type(finisher) is not FunctionType for finisher in finishers)


def _is_locked(fd: int) -> bool:
    return bool(re.search("(?m)^lock:.*WRITE", proc.read(f"/proc/self/fdinfo/{fd}")))


def _is_mentioned(path: str, reach: Reach) -> bool:
    name = os.path.basename(path)
    return name in reach.source or any(text.endswith(name) for text in reach.texts)
