"""Ending the cell's subprocess as an interpreter would, for what the cell made and for nothing of the kernel's.

Any step may block for ever. Each is announced, and the supervisor interrupts one that gets nowhere.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import itertools
import logging
import multiprocessing
import multiprocessing.util
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from dlmagic.introspect import code, objects
from dlmagic.introspect.walk import Walk
from dlmagic.launch.reach import threads, writers
from dlmagic.probe.error_guard import ErrorGuard
from dlmagic.system import proc, streams
from dlmagic.transport import events
from dlmagic.transport.channel import Channel

_POLL_SECONDS = 0.01
_SOON_SECONDS = 10
_WAITING = ("threading.", "queue.", "selectors.", "socket.", "multiprocessing.", "concurrent.futures.")
_WRITING = ("write", "writestr", "write_table", "writeframes", "flush", "sync")
_CODE = (type, FunctionType, ModuleType)  # which finalisers may still need
_QUEUE_FEEDERS = -5  # the exit priority at which multiprocessing lets its queues run dry


class Shutdown:
    """Made just before the cell runs, so that it can tell the cell's objects, threads and files from the kernel's."""

    def __init__(self, channel: Channel, namespace: dict[str, Any]) -> None:
        gc.freeze()  # from here on, the collector lists only what the cell has made
        atexit._clear()
        self._channel, self._namespace = channel, namespace
        self._names = dict(namespace)
        self._threads = set(threading.enumerate())
        self._handlers = list(logging._handlerList)  # type: ignore[attr-defined]
        self._files = writers.open_for_writing()
        self._guard = ErrorGuard(channel)
        self._spared: dict[int, Any] = {}  # by id; held here so that they are never finalised

    @contextlib.contextmanager
    def _step(self, what: str, wait: events.ShutdownWait) -> Iterator[None]:
        self._channel.send(events.ShutdownStep(what, wait))
        with contextlib.suppress(KeyboardInterrupt), self._guard:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                yield
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _wait(self, noun: str, unfinished: Callable[[], list[Any]], wait: events.ShutdownWait) -> None:
        def look() -> list[Any]:
            if not (names := unfinished()) and self._own_threads():
                time.sleep(_POLL_SECONDS)  # one that has just been given work may not have woken yet
            return names or unfinished()

        with self._guard:
            if names := look():
                with self._step(", ".join(f"the {noun} {name}" for name in names[:3]), wait):
                    gc.enable()  # the work may be long
                    while look():
                        time.sleep(_POLL_SECONDS)

    def _own_threads(self) -> list[threads.RunningThread]:
        return [each for each in threads.running() if each.thread not in self._threads]

    def wait_for_threads(self) -> None:
        """Wait for the cell's threads, and for the tasks of its pools."""
        self._wait("thread", lambda: [t.thread.name for t in self._own_threads() if _holds_up_exit(t)], "long")
        self._wait("thread", lambda: [t.thread.name for t in self._own_threads() if _is_busy_daemon(t)], "brief")

    def finalise(self, kept: list[Any]) -> None:
        """Run exit handlers and finalisers, and wait for processes. The kernel finalises the objects in `kept`."""
        with self._step("an exit handler", "long"):
            self._run_exit_handlers()
        programs: list[Any] = []
        with self._step("a finaliser", "own"):
            programs += _instances(lambda cls: issubclass(cls, subprocess.Popen))
            # Finalising an iterator would end its workers, which the supervisor has yet to ask where they are.
            self._spared = {id(value): value for value in (*kept, *_instances(_is_loader_iterator))}
            self._release_objects()
            multiprocessing.util._run_finalizers(0)  # type: ignore[attr-defined]  # pools and managers
        children = multiprocessing.active_children
        self._wait("process", lambda: [each.name for each in children() if not each.daemon], "long")
        self._wait("process", lambda: [each.pid for each in programs if each.poll() is None], "brief")
        with self._step("a queue or a temporary folder", "brief"):
            if not kept:  # which may be in a library's temporary folder
                weakref.finalize._exitfunc()  # type: ignore[attr-defined]
            multiprocessing.util._run_finalizers(_QUEUE_FEEDERS)  # type: ignore[attr-defined]

    def _run_exit_handlers(self) -> None:
        if loaders := sys.modules.get("torch.utils.data.dataloader"):  # it would wait five seconds for each worker
            atexit.unregister(getattr(loaders._MultiProcessingDataLoaderIter, "_clean_up_worker", print))
        atexit.unregister(weakref.finalize._exitfunc)  # type: ignore[attr-defined]
        for shut_down_pools in reversed(getattr(threading, "_threading_atexits", [])):
            shut_down_pools()
        atexit._run_exitfuncs()
        logging.shutdown([each for each in logging._handlerList if each not in self._handlers])  # type: ignore[attr-defined]

    def _release_objects(self) -> None:
        """Let go of the cell's names, latest first. Then close what is left, in cycles or the kernel's objects."""
        for name in reversed(list(self._namespace)):
            is_code = issubclass(type(self._namespace[name]), _CODE)
            if self._names.get(name) is not self._namespace[name] and not is_code:
                self._namespace[name] = None
        spared = {*self._spared, id(sys.stdout), id(sys.stderr)}
        for writer in _outermost_first([value for value in _instances(_is_writer) if id(value) not in spared]):
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(writer))
        if writers.open_for_writing().items() - self._files.items():
            untracked = itertools.filterfalse(gc.is_tracked, gc.get_referents(*gc.get_objects()))
            for handle in _instances(writers.closes_natively, list(untracked)):
                with contextlib.suppress(Exception):
                    (getattr(handle, "close", None) or handle.release)()
            gc.collect()  # SQLite, for one, closes only once its statements are gone
        streams.flush_standard()
        if sys.platform != "win32":
            libc = ctypes.CDLL(None)
            with contextlib.suppress(ValueError):  # only stdout: the kernel's own streams must not be written twice
                libc.fflush(ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout"))


def _instances(wanted: Callable[[type], bool], others: Iterable[Any] = ()) -> list[Any]:
    """The cell's objects of some classes. There may be millions, so each class is looked at once."""
    values = [*gc.get_objects(), *others]
    classes = set(filter(wanted, set(map(type, values))))
    return list(itertools.compress(values, map(classes.__contains__, map(type, values)))) if classes else []


def _is_loader_iterator(cls: type) -> bool:
    return getattr(sys.modules.get("torch.utils.data.dataloader"), "_BaseDataLoaderIter", None) in cls.__mro__


def _has_tasks(thread: threading.Thread) -> bool:
    """Whether the thread that manages a pool of processes has unfinished tasks."""
    stored = objects.attributes(thread)
    tasks = stored.get("pending_work_items"), *stored.get("_args", ())
    return any(objects.container_base(type(each)) is dict and objects.size(each) for each in tasks)


def _holds_up_exit(running: threads.RunningThread) -> bool:
    thread = running.thread
    if running.in_pool and running.module != "concurrent.futures.thread.":
        return _has_tasks(thread)
    if running.in_pool:
        queues = [each for each in objects.attributes(thread).get("_args", ()) if type(each) is queue.SimpleQueue]
        return len(running.stack) > 1 or not all(each.empty() for each in queues)
    if isinstance(thread, threading.Timer) and thread.interval <= _SOON_SECONDS:
        return True
    return not thread.daemon and not _is_blocked(running)


def _is_blocked(running: threads.RunningThread) -> bool:
    """Whether it waits on a Python event or queue with no time limit. A wait in native code may be for native work."""
    in_python = running.innermost_module in ("threading.", "queue.")
    return in_python and proc.waits_on_private_futex(running.thread.native_id or 0)


def _is_busy_daemon(running: threads.RunningThread) -> bool:
    """Whether it is a daemon thread at work. An interpreter would cut it off, but in a notebook it would finish."""
    if not running.thread.daemon or running.in_pool or _is_blocked(running):
        return False
    return running.is_users and running.is_periodic or not running.innermost_module.startswith(_WAITING)


def _is_writer(cls: type) -> bool:
    if cls is io.BytesIO:  # nothing of it outlasts the process, and closing one that has views is an error
        return False
    return all(code.lookup(cls, name) for name in ("__del__", "close")) and any(code.lookup(cls, n) for n in _WRITING)


def _outermost_first(open_writers: list[Any]) -> list[Any]:
    """Sort a gzip or zip ahead of the file inside it, which the collector might close first."""
    ids = set(map(id, open_writers))
    return sorted(open_writers, key=lambda each: -sum(id(node.value) in ids for node in Walk({"": each}, 200).nodes))
