"""The kernel's threads and processes that a cell depends on. None of them would be there in a subprocess."""

from __future__ import annotations

import asyncio
import contextlib
import os
import queue
import sys
import threading
import traceback
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any

import psutil

from dlmagic.introspect import arrays, code, objects
from dlmagic.introspect.walk import Node, Walk
from dlmagic.launch.reach import native_pools
from dlmagic.launch.reach.walk import Reach, named

# Jupyter's threads serve no cell. Those of torch's loaders, compiler and queues start again after a fork.
_NEVER_NEEDED = tuple(
    "ipykernel. IPython. zmq. jupyter_client. debugpy. pydevd _pydev google.colab. dlmagic. "
    "torch.utils.data. torch._inductor. torch._dynamo.".split()
)
_THREADS_OWN = ("_stderr", "_started", "_tstate_lock", "_invoke_excepthook")
_POOL_WORDS = ("concurrent.futures.", "pool", "executor")
_CHANNELS = (list, dict, set, bytearray, queue.SimpleQueue, type(threading.Lock()), type(threading.RLock()))
_WAITING_FOR_A_PROCESS = {"wait", "poll", "communicate", "join", "is_alive"}


@dataclass
class Running:
    """A Python thread of the kernel."""

    thread: threading.Thread
    stack: list[FrameType]  # outermost first, without threading's own
    innermost_module: str

    @property
    def module(self) -> str:
        """Where the thread's own code is."""
        return _module_of(self.stack[0])

    @property
    def in_pool(self) -> bool:
        """It runs whatever it is given, and keeps nothing of it."""
        return any(word in self.module.lower() for word in _POOL_WORDS) and not self.is_users

    @property
    def is_users(self) -> bool:
        return code.is_user_file(self.stack[0].f_code.co_filename)

    @property
    def is_timer(self) -> bool:
        """It looks around now and then, like tqdm's monitor, and takes no work."""
        innermost = self.stack[-1].f_code
        return not _module_of(self.stack[-1]).startswith(("queue.", "selectors.")) and bool(
            {"sleep", "wait"} & code.names(innermost) and not self.in_pool
        )


def _module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _from_run(stack: list[FrameType]) -> list[FrameType]:
    """Without what wraps `Thread.run`, as ipykernel 6 does. Every thread would else seem to be the wrapper's."""
    runs = (n for n, frame in enumerate(stack) if frame.f_code.co_name == "run" and _module_of(frame) == "threading.")
    return stack[next(runs, 0) :]


def running() -> list[Running]:
    frames, found = sys._current_frames(), []
    for thread in threading.enumerate():
        if thread not in (threading.current_thread(), threading.main_thread()) and thread.ident in frames:
            stack = _from_run([frame for frame, _ in traceback.walk_stack(frames[thread.ident])][::-1])
            own = [frame for frame in stack if not _module_of(frame).startswith(("threading.", "pydevd", "_pydev"))]
            found.append(Running(thread, own or stack, _module_of(stack[-1])))
    return [
        each for each in found if not each.module.startswith(_NEVER_NEEDED) and each.thread.name != "QueueFeederThread"
    ]


@dataclass
class Need:
    reason: str
    may_write: bool = False  # what the cell hands over would be lost, and not just waited for
    library_pool: bool = False  # a new interpreter would start its own


def needed_by(reach: Reach) -> Need | None:
    """The gravest."""
    threads, needs = running(), []
    reached = {id(node.value): node for node in reversed(reach.nodes)} if threads else {}
    for each in threads:
        package, name = each.module.partition(".")[0], each.thread.name
        if shared := _shared_with(each, reached):
            how = "has threads in the kernel" if each.in_pool else f"is served by the kernel's thread {name}"
            needs.append(Need(f"{named(shared)} {how}", may_write=not each.in_pool))
        elif not (each.is_users or each.is_timer or package in sys.stdlib_module_names) and _uses(reach, package):
            needs.append(_of_library(package, each.in_pool))
    needs += [_of_library(package, True) for package in native_pools.packages() if _uses(reach, package)]
    needs += filter(None, [_waited_for(reach)])
    return min(needs, key=lambda need: (not need.may_write, need.library_pool), default=None)


def lost_pools() -> list[str]:
    """The packages whose pools a fork would leave without threads."""
    return sorted({*(each.module.partition(".")[0] for each in running() if each.in_pool), *native_pools.packages()})


def _of_library(package: str, pool: bool) -> Need:
    return Need(f"{package} has {'a pool of threads' if pool else 'a thread'} in the kernel", library_pool=pool)


def _shared_with(running: Running, reached: dict[int, Node]) -> Node | None:
    """The thread itself, or something through which the cell can hand it work: its queue, say."""
    thread = running.thread
    stored = {name: item for name, item in objects.attributes(thread).items() if name not in _THREADS_OWN}
    stored |= {"_kwargs": tuple(stored.get("_kwargs", {}).values()), "class": type(thread)}
    own = [node.value for node in Walk(stored).nodes if _can_carry_work(node.value)]
    own += [thread] if running.is_users or not running.is_timer else []
    return next((reached[id(value)] for value in own if id(value) in reached), None)


def _can_carry_work(value: Any) -> bool:
    cls = type(value)
    mutable = issubclass(cls, _CHANNELS) or objects.container_base(cls) not in (None, tuple, frozenset)
    return mutable or arrays.is_array(value) or code.is_user_class(cls)


def _uses(reach: Reach, package: str) -> bool:
    """Directly, or through a library's module that has imported from it, as scikit-learn's forests do from joblib."""

    def homes(item: Any) -> list[Any]:
        if issubclass(type(item), type):
            return list(map(code.module_of, item.__mro__))
        return [item.__module__ if type(item) is FunctionType else item.__name__ if type(item) is ModuleType else ""]

    libraries = (module for name, module in reach.modules.items() if name != "__main__")
    imported = (home for module in libraries for item in objects.attributes(module).values() for home in homes(item))
    return any(str(name).partition(".")[0] == package for names in (reach.modules, imported) for name in names)


def _waited_for(reach: Reach) -> Need | None:
    """Only a parent can wait for a process, and only the kernel's event loop runs its tasks."""
    for node in reach.nodes:
        if issubclass(type(node.value), asyncio.Future) and not asyncio.Future.done(node.value):
            return Need(f"{node.path} is waiting on the kernel's event loop")
        if (pid := _pid_of(node.value)) and _WAITING_FOR_A_PROCESS & reach.words:
            with contextlib.suppress(psutil.Error):
                if psutil.Process(pid).ppid() == os.getpid():
                    return Need(f"{node.path} is a process of the kernel")
    return None


def _pid_of(value: Any) -> int | None:
    if objects.is_a(value, "multiprocessing.process", "BaseProcess"):
        return objects.attributes(objects.attributes(value).get("_popen")).get("pid")
    return objects.attributes(value).get("pid") if objects.is_a(value, "subprocess", "Popen") else None
