"""The files that a scan's worker opens for each sample, and keys that stand for their names and their bytes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import zlib
from pathlib import Path
from stat import S_ISREG
from typing import Any

from dlmagic.experiments import pool
from dlmagic.introspect import origins, reduction

_MOST_FILES = 8  # of one sample
_LARGEST_COMPARED = 1 << 22


class OpenedFiles:
    """Only for a throwaway process: an audit hook cannot be removed."""

    def __init__(self) -> None:
        self._index: int | None = None
        self._paths: list[str] = []
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or self._index is None or arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if len(self._paths) < _MOST_FILES and (path := origins.opened_data(arguments[0])):
            self._paths += [path] * (path not in self._paths)
            pool.note_opened(self._index, path)

    def begin(self, index: int) -> None:
        self._index, self._paths = index, []

    def end(self) -> list[str]:
        """Those that it tried to open since `begin`."""
        self._index = None
        return self._paths


@functools.lru_cache(maxsize=64)
def _keys_of(path: str) -> tuple[int, int]:
    """By what the system knows it as, so that links and relative paths do not matter, and by its bytes."""
    with contextlib.suppress(OSError, ValueError):
        if S_ISREG((stat := os.stat(path)).st_mode):
            data = Path(path).read_bytes() if 0 < stat.st_size <= _LARGEST_COMPARED else b""
            identity = f"{stat.st_dev} {stat.st_ino or os.path.realpath(path)}"
            copy = reduction.text_print(f"{len(data)} {zlib.crc32(data)} {zlib.adler32(data)}") if data else 0
            return reduction.text_print(identity), copy
    return 0, 0


def keys_of(paths: list[str]) -> tuple[int, int]:
    """For the same files, and for files with the same bytes. 0 where that is not known."""
    found = [each for each in map(_keys_of, paths) if each[0]]
    copies = [copy for _, copy in found]
    return sum(file for file, _ in found) % 2**64, sum(copies) % 2**64 * all(copies)
