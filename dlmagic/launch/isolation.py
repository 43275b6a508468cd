"""What makes a fork of the kernel behave like the kernel, without being able to harm it."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import io
import keyword
import multiprocessing.process
import multiprocessing.util
import os
import random
import re
import signal
import stat
import sys
import tempfile
import weakref
from typing import Any

from dlmagic.launch import openmp
from dlmagic.probe import descriptors, holdings, iterators, streams, system
from dlmagic.probe.channel import own_descriptors
from dlmagic.probe.patching import Patches, family
from dlmagic.probe.walk import Walk

_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def reachable(text: str, namespace: dict[str, Any]) -> Walk:
    """What a cell can reach through the names that it mentions."""
    names = (name for name in dict.fromkeys(re.findall(r"[^\W\d]\w*", text)) if not keyword.iskeyword(name))
    return Walk(
        {name: namespace[name] for name in names if name in namespace and name not in ("In", "Out", "exit", "quit")}
    )


class Isolation:
    """Made in the kernel just before the fork."""

    def __init__(self, text: str, namespace: dict[str, Any]) -> None:
        # These references keep the kernel's objects alive in the child, where finalising them would do harm.
        self._namespace, self._walk = dict(namespace), reachable(text, namespace)
        self._last_error = [getattr(sys, f"last_{part}", None) for part in ("exc", "value", "traceback")]
        self._writers = [node.value for node in self._walk.nodes if type(node.value) in _WRITERS]
        self._random_state = random.getstate()
        self._threads = holdings.running_threads()
        self.flush_writers()  # or both processes would write what is buffered
        self._files = files_being_read()
        streams.flush_standard()
        self.openmp_paused = openmp.pause()

    def flush_writers(self) -> None:
        for writer in self._writers:
            with contextlib.suppress(OSError, ValueError):
                if writer.writable():
                    writer.flush()

    def enter_child(self, scratch: str | None) -> None:
        gc.freeze()
        random.setstate(self._random_state)
        holdings.lost_threads.update(dict.fromkeys(self._threads, True))
        for fd in self._files:
            with contextlib.suppress(OSError):
                give_own_position(fd)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        signal.set_wakeup_fd(-1)
        asyncio._set_running_loop(None)
        _disarm_finalisers()
        _reset_multiprocessing(scratch)
        _reset_progress_bars()

    def leave_kernel(self) -> None:
        """Where the cell has added to a file that the kernel was at the end of, the kernel must write after that."""
        for fd, before in self._files.items():
            with contextlib.suppress(OSError):
                now = os.fstat(fd)
                at_end = descriptors.position(fd) == before.st_size
                if now.st_ino == before.st_ino and now.st_size > before.st_size and at_end and _access(fd) == os.O_RDWR:
                    os.lseek(fd, 0, os.SEEK_END)


def _access(fd: int) -> int:
    import fcntl

    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE


def files_being_read() -> dict[int, os.stat_result]:
    files = {}
    for fd in system.open_descriptors():
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            if fd > 2 and fd not in own_descriptors and stat.S_ISREG(status.st_mode) and _access(fd) != os.O_WRONLY:
                files[fd] = status
    return files


def give_own_position(fd: int) -> None:
    """The cell's workers still share this descriptor with the cell, as they would in the kernel."""
    import fcntl

    private = os.open(
        f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_DIRECT)
    )
    try:
        os.lseek(private, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(private, fd, inheritable=os.get_inheritable(fd))
    finally:
        os.close(private)


def _disarm_finalisers() -> None:
    """For the kernel's objects that the cell lets go of by other means than rebinding a name."""
    weakref.finalize._registry.clear()  # type: ignore[attr-defined]
    patches, closer = Patches(), tempfile._TemporaryFileCloser  # type: ignore[attr-defined]

    def remember(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        vars(self)["_dlmagic_own"] = True
        original(self, *args, **kwargs)

    patches.wrap(closer, "__init__", remember)
    patches.wrap(closer, "__del__", lambda original, self: original(self) if "_dlmagic_own" in vars(self) else None)
    if iterator_class := getattr(sys.modules.get("torch.utils.data.dataloader"), "_BaseDataLoaderIter", None):
        kernel = os.getppid()

        def finalise_unless_the_kernels(original: Any, iterator: Any) -> None:
            if iterators.parent_of_workers(iterator) != kernel:
                original(iterator)

        for cls in family(iterator_class):
            if "__del__" in vars(cls):
                patches.wrap(cls, "__del__", finalise_unless_the_kernels)


def _reset_multiprocessing(scratch: str | None) -> None:
    """As multiprocessing does in its own children."""
    util: Any = multiprocessing.util
    multiprocessing.process._children.clear()  # type: ignore[attr-defined]
    util._finalizer_registry.clear()
    util._run_after_forkers()
    if scratch:  # workers that are killed cannot remove their own folders
        multiprocessing.process.current_process()._config["tempdir"] = scratch  # type: ignore[attr-defined]
    if forkserver := sys.modules.get("multiprocessing.forkserver"):
        preload = forkserver._forkserver._preload_modules
        forkserver._forkserver.__init__()
        forkserver._forkserver._preload_modules = preload


def _reset_progress_bars() -> None:
    """tqdm's lock spans processes: a child killed while it held it would block the kernel's bars for ever."""
    if tqdm := sys.modules.get("tqdm.std"):
        if "mp_lock" in vars(tqdm.TqdmDefaultWriteLock):
            del tqdm.TqdmDefaultWriteLock.mp_lock
        for cls in family(tqdm.tqdm):
            if "_lock" in vars(cls):
                del cls._lock
