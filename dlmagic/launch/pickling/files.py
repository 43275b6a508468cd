"""Pickling an open file as its path and position. The receiver opens each once, so its forked workers share it."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import os
import stat
import sys
import tempfile
from typing import Any

from dlmagic.adapters.base import closed_file
from dlmagic.errors import CannotSend
from dlmagic.introspect import code
from dlmagic.system import proc

_BUFFERED = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_COMPRESSED: dict[type, str] = {gzip.GzipFile: "fileobj", bz2.BZ2File: "_fp", lzma.LZMAFile: "_fp"}


def path_of(fd: int, name: Any = None) -> str:
    """A path by which another process reaches the very file that is open here."""
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        raise CannotSend("it is a pipe, socket or device")
    paths = [os.path.abspath(os.fsdecode(name))] if isinstance(name, str | bytes | os.PathLike) else []
    if proc.HAS_PROC:  # the second reaches even a file that has been deleted
        paths += [os.readlink(f"/proc/self/fd/{fd}"), f"/proc/{os.getpid()}/fd/{fd}"]
    for path in paths:
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.stat(path)):
                return path
    raise CannotSend("its file has no name, or has been moved or deleted")


def reduce(value: Any) -> Any:
    """The pickle recipe of an open file, or None for anything else."""
    cls = type(value)
    for name in ("stdout", "stderr", "__stdout__", "__stderr__", "stdin"):
        if value is getattr(sys, name):
            return getattr, (sys, name)
    if (cls in (io.FileIO, io.TextIOWrapper, *_BUFFERED) or cls in _COMPRESSED) and value.closed:
        return closed_file, (getattr(value, "name", None) if cls not in _COMPRESSED else None,)  # left by a `with`
    if cls is io.FileIO:
        return _open_raw, (path_of(value.fileno(), value.name), value.mode, value.tell(), value.name)
    if cls in _BUFFERED:
        if value.writable():
            value.flush()
        return _wrap, (cls, value.raw, value.tell() if value.seekable() else 0, {})
    if cls is io.TextIOWrapper:
        options = {"encoding": value.encoding, "errors": value.errors, "line_buffering": value.line_buffering}
        return _wrap, (cls, value.buffer, _text_position(value), options), (None, {"mode": getattr(value, "mode", "r")})
    if cls in _COMPRESSED:
        if value.writable():
            raise CannotSend("it is in the middle of being compressed")
        return _decompress, (cls, getattr(value, _COMPRESSED[cls]), value.tell())
    if cls is tempfile._TemporaryFileWrapper:
        return cls, (value.file, value.name, False)  # deleting it stays the kernel's business
    if cls is mmap.mmap:
        return _reduce_map(value)
    return code.adapter_for(cls).pickle_recipe(value)


def _text_position(file: io.TextIOWrapper) -> int:
    try:
        return file.tell() if file.seekable() else 0
    except OSError:
        raise CannotSend("Python hides the position of a text file that next() or a for loop has read") from None


def _reduce_map(value: mmap.mmap) -> Any:
    import numpy

    if value.closed:
        return closed_file, ()
    mapping = proc.mapping_at(numpy.frombuffer(value, "B").ctypes.data)
    if not mapping or not os.path.isfile(mapping[0]):
        raise CannotSend("the file behind this memory map is not known")
    path, offset, permissions = mapping
    check_not_shrunk(path, offset + len(value))
    if permissions.endswith("p") and "w" in permissions:
        raise CannotSend("it is a private memory map, whose changes are in no file")
    return _open_map, (path, len(value), offset, "w" in permissions, value.tell())


def check_not_shrunk(path: str, end: int) -> None:
    if os.path.getsize(path) < end:
        raise CannotSend(f"{path} is now shorter than its memory map, so reading the end would be a bus error")


def _open_raw(path: str, mode: str, position: int, name: Any) -> io.FileIO:
    as_it_is = ~(os.O_TRUNC | os.O_CREAT | os.O_EXCL)
    file = io.FileIO(path, mode, opener=lambda path, flags: os.open(path, flags & as_it_is))
    file.name = file.fileno() if isinstance(name, int) else name
    file.seek(position)
    return file


def _wrap(cls: Any, inner: Any, position: int, options: dict[str, Any]) -> Any:
    file = cls(inner, **options)
    file.seek(position)
    return file


def _decompress(cls: Any, inner: Any, position: int) -> Any:
    inner.seek(0)
    file = cls(fileobj=inner, mode="rb") if cls is gzip.GzipFile else cls(inner)
    file.seek(position)
    return file


def _open_map(path: str, length: int, offset: int, writable: bool, position: int) -> mmap.mmap:
    with open(path, "r+b" if writable else "rb") as file:
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        mapped = mmap.mmap(file.fileno(), length, access=access, offset=offset)
    mapped.seek(position)
    return mapped
