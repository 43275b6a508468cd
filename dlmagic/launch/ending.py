"""Ending the cell's subprocess as an interpreter would, for what the cell made and for nothing of the kernel's.

Any step may block for ever. Each is announced, and the supervisor interrupts one that gets nowhere.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import logging
import multiprocessing
import multiprocessing.util
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from dlmagic.launch import threads, writers
from dlmagic.probe import code, objects, streams, system
from dlmagic.probe.channel import Channel
from dlmagic.probe.walk import Walk

_POLL_SECONDS = 0.01
_SOON_SECONDS = 10
_WAITING = ("threading.", "queue.", "selectors.", "socket.", "multiprocessing.", "concurrent.futures.")
_WRITING = ("write", "writestr", "write_table", "writeframes", "flush", "sync")
_QUEUE_FEEDERS = -5  # the exit priority at which multiprocessing lets its queues run dry


class Ending:
    """Made just before the cell runs."""

    def __init__(self, channel: Channel, namespace: dict[str, Any]) -> None:
        gc.freeze()  # from here on, the collector lists only what the cell has made
        atexit._clear()
        self._channel, self._namespace = channel, namespace
        self._names = dict(namespace)
        self._threads = set(threading.enumerate())
        self._handlers = list(logging._handlerList)  # type: ignore[attr-defined]
        self._files = writers.open_for_writing()
        self._iterators: list[Any] = []

    @contextlib.contextmanager
    def _step(self, what: str, patient: bool) -> Iterator[None]:
        """`patient` is for what an interpreter would wait for."""
        self._channel.send("ending", what=what, patient=patient)
        with contextlib.suppress(KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                yield
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _wait(self, unfinished: Callable[[], list[str]], patient: bool) -> None:
        def at_work() -> list[str]:
            """A thread that has just been given work may not have woken yet."""
            return unfinished() or (time.sleep(_POLL_SECONDS) or unfinished() if self._own_threads() else [])  # type: ignore[func-returns-value]

        if names := at_work():
            with self._step(", ".join(names[:3]), patient):
                while at_work():
                    time.sleep(_POLL_SECONDS)

    def _own_threads(self) -> list[threads.Running]:
        return [each for each in threads.running() if each.thread not in self._threads]

    def finish_work(self) -> None:
        """Threads, the tasks of pools, and processes."""
        self._wait(lambda: [f"the thread {t.thread.name}" for t in self._own_threads() if _holds_up_exit(t)], True)
        self._wait(lambda: [f"the thread {t.thread.name}" for t in self._own_threads() if _is_busy_daemon(t)], False)

    def close(self) -> None:
        """Exit handlers, and the finalisers of what the cell has left open."""
        made = gc.get_objects()
        self._iterators = [v for v in made if objects.is_a(v, "torch.utils.data.dataloader", "_BaseDataLoaderIter")]
        programs = [value for value in made if issubclass(type(value), subprocess.Popen)]
        del made
        with self._step("an exit handler or finaliser", patient=True):
            self._run_exit_handlers()
            self._finalise()
        self._wait(lambda: [f"the process {each.name}" for each in _other_children() if not each.daemon], True)
        self._wait(lambda: [f"the process {each.pid}" for each in programs if each.poll() is None], False)
        with self._step("a queue", patient=False):
            weakref.finalize._exitfunc()  # type: ignore[attr-defined]
            multiprocessing.util._run_finalizers(_QUEUE_FEEDERS)  # type: ignore[attr-defined]

    def _run_exit_handlers(self) -> None:
        if loaders := sys.modules.get("torch.utils.data.dataloader"):  # it would wait five seconds for each worker
            atexit.unregister(getattr(loaders._MultiProcessingDataLoaderIter, "_clean_up_worker", print))
        atexit._run_exitfuncs()
        logging.shutdown([each for each in logging._handlerList if each not in self._handlers])  # type: ignore[attr-defined]

    def _finalise(self) -> None:
        """Let go of the cell's names, latest first. Then close what is left, in cycles or the kernel's objects."""
        for name, value in reversed(list(self._namespace.items())):
            if self._names.get(name) is not value and not callable(value) and type(value) is not type(sys):
                self._namespace[name] = value = None
        for writer in _outermost_first([value for value in gc.get_objects() if _needs_finalising(value)]):
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(writer))
        self._close_native_handles()
        streams.flush_standard()
        if sys.platform != "win32":
            libc = ctypes.CDLL(None)
            with contextlib.suppress(ValueError):  # only stdout: the kernel's own streams must not be written twice
                libc.fflush(ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout"))

    def _close_native_handles(self) -> None:
        if not writers.open_for_writing().items() - self._files.items():
            return
        made = gc.get_objects()
        for value in [*made, *(part for part in gc.get_referents(*made) if not gc.is_tracked(part))]:
            if writers.is_native_handle(type(value)):
                with contextlib.suppress(Exception):
                    (getattr(value, "close", None) or value.release)()


def _has_tasks(thread: threading.Thread) -> bool:
    """Of the thread that manages a pool of processes."""
    stored = objects.attributes(thread)
    tasks = stored.get("pending_work_items"), *stored.get("_args", ())
    return any(objects.container_base(type(each)) is dict and objects.size(each) for each in tasks)


def _holds_up_exit(running: threads.Running) -> bool:
    """A thread that waits, with no time limit, for the notebook to tell it something would wait for ever."""
    thread = running.thread
    if running.in_pool and running.module != "concurrent.futures.thread.":
        return _has_tasks(thread)
    if running.in_pool:
        return len(running.stack) > 1 or not thread._args[1].empty()  # type: ignore[attr-defined]
    if isinstance(thread, threading.Timer) and thread.interval <= _SOON_SECONDS:
        return True
    return not thread.daemon and not system.waits_on_private_futex(thread.native_id or 0)


def _is_busy_daemon(running: threads.Running) -> bool:
    """An interpreter would cut it off, but in a notebook it would have finished what it is doing."""
    if not running.thread.daemon or running.in_pool or system.waits_on_private_futex(running.thread.native_id or 0):
        return False
    return running.is_users and running.is_timer or not running.innermost_module.startswith(_WAITING)


def _other_children() -> list[Any]:
    """The processes that run the user's own code, and not a pool's or a manager's."""
    children = multiprocessing.active_children()
    homes = [(child, getattr(getattr(child, "_target", None), "__module__", None) or "") for child in children]
    return [child for child, home in homes if not home.startswith(("concurrent.", "multiprocessing.", "joblib."))]


def _needs_finalising(value: Any) -> bool:
    cls = type(value)
    if not (code.lookup(cls, "__del__") and code.lookup(cls, "close") and any(code.lookup(cls, n) for n in _WRITING)):
        return False
    return value is not sys.stdout and value is not sys.stderr


def _outermost_first(open_writers: list[Any]) -> list[Any]:
    """The collector would close a file before the gzip or zip around it."""
    ids = set(map(id, open_writers))
    return sorted(open_writers, key=lambda each: -sum(id(node.value) in ids for node in Walk({"": each}, 200).nodes))
