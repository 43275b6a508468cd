"""All that a new interpreter needs from the notebook to run one cell."""

from __future__ import annotations

import collections
import contextlib
import importlib
import io
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import IO, Any

from dlmagic.introspect import code, descriptors, objects
from dlmagic.introspect.walk import Node, Walk
from dlmagic.launch.fresh import settings
from dlmagic.launch.pickling import arrays, files, portable
from dlmagic.launch.pickling.definitions import DefinitionPickler, reduce_weak

_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_PICKLE_METHODS = ("__getstate__", "__reduce__", "__reduce_ex__")
_SIGNAL_HANDLERS = "a signal handler"
_WALK_LIMIT = 20_000


class CannotSend(Exception):
    """Something that the cell needs cannot go to a new interpreter."""

    @property
    def with_way_out(self) -> str:
        return f"{self}. Make it inside the cell, or use --launch kernel."


class _Pickler(DefinitionPickler):
    def __init__(self, file: IO[bytes], namespace: dict[str, Any], buffers: arrays.Buffers) -> None:
        super().__init__(file, namespace, protocol=5, buffer_callback=buffers.add)
        self._buffers = buffers
        self.recent: collections.deque[Any] = collections.deque(maxlen=1000)  # on a failure, the last is its cause
        self.changed: dict[str, Any] = {}  # what will differ from the kernel, with the first object that it is true of
        self.on_device: list[Any] = []
        self.writers: list[io.FileIO] = []
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        self.recent.append(value)
        self._take_note(value)
        cls = type(value)
        if cls in _LOCKS:
            return _new_lock, (_LOCKS[cls] is threading.RLock,)
        if objects.is_a(value, "IPython.core.interactiveshell", "InteractiveShell"):
            return sys.modules["IPython"].get_ipython, ()
        if objects.is_a(value, "torch.utils.data", "DataLoader") and vars(value).get("_iterator") is not None:
            self.changed.setdefault("starts new persistent workers, which lack the old ones' state", value)
            return object.__new__, (cls,), {**vars(value), "_iterator": None}
        if objects.is_a(value, "torch.optim", "Optimizer"):  # its own recipe drops hooks, and what a subclass adds
            return object.__new__, (cls,), dict(vars(value))
        return (
            reduce_weak(value) or self._buffers.reduce(value) or files.reduce(value) or super().reducer_override(value)
        )

    def _take_note(self, value: Any) -> None:
        cls = type(value)
        if cls is ModuleType:
            self.modules.add(value.__name__)
        elif cls is FunctionType or issubclass(cls, type):
            self.modules.add(value.__module__)
        elif cls in _LOCKS and repr(value).startswith("<locked"):
            self.changed.setdefault("is a lock that was held, and starts free", value)
        elif cls is io.FileIO and not value.closed and value.writable():
            self.writers.append(value)
        elif objects.is_a(value, "torch", "Tensor"):
            if value.device.type not in ("cpu", "meta"):
                self.on_device.append(value)
            elif value.grad_fn is not None:
                self.changed.setdefault("is cut off from its autograd graph", value)
        elif any(name in vars(base) for base in cls.__mro__ if code.is_user_class(base) for name in _PICKLE_METHODS):
            self.changed.setdefault("is rebuilt by its own pickling methods, which may leave out a handle", value)


def _new_lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


class Payload:
    """Made in the kernel. Raises CannotSend, and copies no array."""

    def __init__(self, values: dict[str, Any], namespace: dict[str, Any], mentioned: Iterable[str]) -> None:
        values = {**values, _SIGNAL_HANDLERS: settings.signal_handlers()}
        self._values, self._buffers, self._data = values, arrays.Buffers(), io.BytesIO()
        walk = Walk(values, limit=_WALK_LIMIT)
        self._nodes = {id(node.value): node for node in reversed(walk.nodes)}
        pickler = _Pickler(self._data, namespace, self._buffers)
        for name, value in values.items():
            pickler.recent.clear()
            try:
                pickler.dump(value)
            except Exception as error:
                why = str(error) if isinstance(error, files.CannotTravel) else f"{type(error).__name__}: {error}"
                raise _cannot_send(self._node_of(reversed(pickler.recent)), name, why) from None
        self._pickler = pickler
        self.descriptors = dict(_bare_descriptors(walk))
        writers = [*pickler.writers, *settings.log_files()]
        self._writers = [(file, file.tell() == os.fstat(file.fileno()).st_size) for file in writers]
        own = [module for name, module in sys.modules.copy().items() if _is_users(name, module, pickler.modules)]
        self._modules: dict[str, dict[str, Any]] = {name: {} for name in _submodules(values, set(mentioned))} | {
            module.__name__: settings.plain_globals(module) for module in own
        }
        self._settings = settings.capture()
        self.size = self._data.tell() + sum(size for _, size in self._buffers.layout)
        self.on_device = [f"{self._path_of(t, 'a tensor')} is on {t.device}" for t in pickler.on_device[:1]]
        self.differences = [f"{self._path_of(v, f'a {type(v).__name__}')} {how}" for how, v in pickler.changed.items()]
        if own:
            names = ", ".join(module.__name__ for module in own[:5])
            self.differences.append(f"{names} is imported anew, and keeps only its numbers, strings and paths")

    def _node_of(self, candidates: Iterable[Any]) -> Node | None:
        return next((self._nodes[id(value)].wrapper() for value in candidates if id(value) in self._nodes), None)

    def _path_of(self, value: Any, otherwise: str) -> str:
        return self._nodes[id(value)].path if id(value) in self._nodes else otherwise

    def table(self) -> dict[int, Any]:
        """The objects that were sent, under the keys that `receive` gives their copies."""
        return dict(self._pickler.memo.copy().values())

    def send(self, stream: IO[bytes]) -> None:
        pickle.dump((list(self._values), self._modules, self._settings, self._buffers.layout), stream)
        for view in (*self._buffers.views, self._data.getbuffer()):
            stream.write(view)

    def catch_up(self) -> None:
        """Where the cell has added to a file that the kernel was at the end of, the kernel must write after that."""
        for file, at_end in self._writers:
            with contextlib.suppress(OSError, ValueError):
                if at_end:
                    file.seek(0, os.SEEK_END)


def receive(stream: IO[bytes], namespace: dict[str, Any]) -> dict[int, Any]:
    """In the new interpreter. Returns every object that arrived, by its key. Raises CannotSend."""
    names, modules, captured, layout = pickle.load(stream)
    name = "an array"
    try:
        unpickler = pickle.Unpickler(stream, buffers=[arrays.receive(stream, *entry) for entry in layout])
        for name, plain_globals in modules.items():
            vars(importlib.import_module(name)).update(plain_globals)
        for name in names:
            namespace[name] = unpickler.load()
    except Exception as error:
        raise CannotSend(
            f"{name} could not be rebuilt in a new interpreter ({type(error).__name__}: {error})"
        ) from None
    for number, handler in namespace.pop(_SIGNAL_HANDLERS).items():
        signal.signal(number, handler)
    settings.restore(captured)  # last, since rebuilding may draw random numbers
    portable.serve_new_processes()
    return dict(unpickler.memo.copy())


def _cannot_send(node: Node | None, name: str, why: str) -> CannotSend:
    what = f"{node.path} ({node.type})" if node else f"Something that {name} uses"
    return CannotSend(f"{what} cannot travel to a new interpreter: {why[:300].rstrip('.')}")


def _bare_descriptors(walk: Walk) -> Iterable[tuple[int, tuple[str, int, int]]]:
    """From os.open. Pickle would copy the number, which means nothing elsewhere. Gives path, flags and position."""
    for fd, node in descriptors.holders(walk).items():
        if type(node.value) is int:
            try:
                path = files.path_of(fd)
            except OSError:
                continue  # just a number
            except files.CannotTravel as error:
                raise _cannot_send(node, node.name, str(error)) from None
            import fcntl

            yield (
                fd,
                (path, fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND), os.lseek(fd, 0, os.SEEK_CUR)),
            )


def _is_users(name: str, module: Any, reached: set[str]) -> bool:
    return name in reached and name != "__main__" and type(module) is ModuleType and code.is_user_module(module)


def _submodules(values: dict[str, Any], mentioned: set[str]) -> list[str]:
    """`import PIL.Image` binds only `PIL`."""
    packages = [f"{value.__name__}." for value in values.values() if type(value) is ModuleType]
    return [
        name
        for name, module in sys.modules.copy().items()
        for package in packages
        if name.startswith(package)
        and mentioned.issuperset(name.removeprefix(package).split("."))
        and getattr(module, "__spec__", None)
    ]
