"""What makes a fork of the kernel behave like the kernel, without being able to harm it."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import multiprocessing.process
import multiprocessing.util
import os
import random
import signal
import stat
import sys
import tempfile
import weakref
from typing import Any

from dlmagic import adapters
from dlmagic.introspect import descriptors, holdings
from dlmagic.launch.fork import openmp
from dlmagic.launch.reach import threads, writers
from dlmagic.launch.reach.walk import Reach
from dlmagic.launch.reach.writers import uncommitted
from dlmagic.probe.loop import iterator_watch
from dlmagic.record.model import Finding
from dlmagic.system import proc, streams
from dlmagic.system.fds import own_descriptors
from dlmagic.system.patching import Patches, family


class Isolation:
    """Made in the kernel just before the fork."""

    def __init__(self, reach: Reach, read_only: list[int], namespace: dict[str, Any]) -> None:
        # These references keep the kernel's objects alive in the child, where finalising them would do harm.
        self._namespace, self._reach = dict(namespace), reach
        self._last_error = [getattr(sys, f"last_{part}", None) for part in ("exc", "value", "traceback")]
        self.plain_files, self._read_only = writers.plain_files(node.value for node in reach.nodes), read_only
        self._random_state, self._uncommitted = random.getstate(), uncommitted(reach)
        self._threads, self.lost_pools = holdings.running_threads(), threads.lost_pools()
        writers.flush(self.plain_files)  # or both processes would write what is buffered
        self._files = files_being_read()
        # The cell shares these positions with the kernel, whose next write must follow the cell's.
        shared = {writer.fileno() for writer in self.plain_files}.intersection(self._files).difference(read_only)
        self._shared = {fd: (_version(self._files.pop(fd)), descriptors.position(fd) or 0) for fd in shared}
        streams.flush_standard()
        self.openmp_paused = openmp.pause()

    def enter_child(self, scratch: str | None) -> None:
        gc.freeze()
        random.setstate(self._random_state)
        holdings.lost_threads.update(dict.fromkeys(self._threads, True))
        holdings.lost_pools[:] = self.lost_pools
        for fd in {*self._files, *self._read_only}:
            with contextlib.suppress(OSError):
                give_own_position(fd, fd in self._read_only)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        signal.set_wakeup_fd(-1)
        asyncio._set_running_loop(None)
        _disarm_finalisers()
        _reset_multiprocessing(scratch)
        for adapter in adapters.ALL:
            adapter.after_fork()

    def losses(self) -> list[Finding]:
        """In the child, at its end."""
        return [note for key, note in uncommitted(self._reach).items() if key not in self._uncommitted]

    def leave_kernel(self) -> None:
        """A file that the cell has only read gets its position back."""
        for fd, (version, position) in self._shared.items():
            with contextlib.suppress(OSError):
                if _version(os.fstat(fd)) == version:
                    os.lseek(fd, position, os.SEEK_SET)
        writers.follow_rotated_logs()


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def files_being_read() -> dict[int, os.stat_result]:
    files = {}
    for fd in proc.open_descriptors():
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            if fd > 2 and fd not in own_descriptors and stat.S_ISREG(status.st_mode) and descriptors.access(fd)[0]:
                files[fd] = status
    return files


def give_own_position(fd: int, read_only: bool = False) -> None:
    """The cell's workers still share this descriptor with the cell, as they would in the kernel."""
    import fcntl

    kept = os.O_DIRECT if read_only else os.O_ACCMODE | os.O_APPEND | os.O_DIRECT
    private = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & kept)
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
            if iterator_watch.parent_of_workers(iterator) != kernel:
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
