"""Sending the notebook's classes and functions by value: to a new interpreter, or by `portable` to spawned workers."""

from __future__ import annotations

import functools
import importlib
import io
import linecache
import marshal
import multiprocessing.reduction
import operator
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, TypeVar

import cloudpickle

from dlmagic.introspect import frames
from dlmagic.introspect.walk import Walk

T = TypeVar("T")
_WALK_LIMIT = 50_000
_plain_dump = multiprocessing.reduction.dump
_CACHED_FUNCTION = type(functools.lru_cache(print))

# What dlmagic.portable has registered in this process, by id: a metaclass may make its classes unhashable.
_portable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _is_definition(value: Any) -> bool:
    """Whether it is a class or function that another process could not import."""
    if not issubclass(type(value), (type, FunctionType, _CACHED_FUNCTION)):
        return False
    return value.__module__ == "__main__" or "<" in getattr(value, "__qualname__", "")


def reduce_weak(value: Any) -> Any:
    """The pickle recipe of a weak reference, such as a scheduler leaves on its optimizer; else None."""
    return (weakref.ref, (value(),)) if type(value) is weakref.ref and value() is not None else None


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class ValuePickler(cloudpickle.CloudPickler):
    """cloudpickle's pickler, with its handling of open files, code and modules corrected."""

    def __init__(self, file: IO[bytes], reducers: Mapping[type, Any] | None = None, **options: Any) -> None:
        self.dispatch_table = {**cloudpickle.CloudPickler.dispatch_table, **(reducers or {})}
        del self.dispatch_table[io.TextIOWrapper]  # cloudpickle would turn an open file into a copy of its text
        super().__init__(file, **options)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file name, which tracebacks and %debug need
            return marshal.loads, (marshal.dumps(value),)
        if issubclass(type(value), ModuleType) and type(value) is not ModuleType:  # such as torch.backends.cudnn
            for name, module in sys.modules.copy().items():
                if module is value:
                    return importlib.import_module, (name,)
        return super().reducer_override(value)


class DefinitionPickler(ValuePickler):
    """Rebuilds the notebook's definitions in the receiver's `__main__`, with their source lines.

    Functions go on sharing their globals, and an instance can be pickled by its class's name again.
    """

    def __init__(self, file: IO[bytes], namespace: dict[str, Any], **options: Any) -> None:
        super().__init__(file, **options)
        self.globals_ref[id(namespace)] = _Call(_main_namespace)
        self._namespace = namespace
        self._sources: dict[str, _Call] = {}

    def reducer_override(self, value: Any) -> Any:
        cls: Any = type(value)
        reduced: Any
        if cls is CodeType:
            return _load_code, (marshal.dumps(value), self._source_of(value))
        if cls is functools.cached_property:  # it holds a lock before Python 3.12
            return cls, (value.func,), {"attrname": value.attrname}
        if cls is _CACHED_FUNCTION and _is_definition(value):
            reduced = _with_lru_cache, (value.__wrapped__, value.cache_parameters())
        else:
            reduced = super().reducer_override(value)
        if reduced is NotImplemented or not _is_definition(value):
            return reduced
        make, arguments, *rest = reduced
        name = value.__name__
        bound = self._namespace.get(name) is value
        return (_define, (make, arguments, name if bound else None, id(value) in _portable), *rest)

    def _source_of(self, body: CodeType) -> _Call | None:
        file = body.co_filename
        entry: Any = linecache.cache.get(file, ())
        if file not in self._sources and len(entry) == 4 and (entry[1] is None or not os.path.isfile(file)):
            self._sources[file] = _Call(_remember_source, file, entry[2], frames.place_of(body).cell)
        return self._sources.get(file)


def _main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _load_code(data: bytes, _source: None) -> CodeType:
    return marshal.loads(data)


def _remember_source(file: str, lines: list[str], cell: int | None) -> None:
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    if cell is not None:
        frames.cell_numbers[file] = cell


def _with_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _define(make: Callable[..., Any], arguments: tuple[Any, ...], name: str | None, is_portable: bool) -> Any:
    definition = make(*arguments)
    if name:
        _main_namespace()[name] = definition
    if is_portable:
        _portable[id(definition)] = definition
    return definition


def portable(obj: T) -> T:
    """Let workers started by spawn or forkserver use what the notebook has defined. Returns `obj` itself.

        loader = DataLoader(dlmagic.portable(dataset), collate_fn=dlmagic.portable(collate), num_workers=4)

    It takes a dataset, a function, a class, a whole loader, or anything that holds them, and also works
    as a decorator. The classes and functions that it reaches then travel by value, with the globals that
    they use, as those are when the workers start.
    """
    walk = Walk({"obj": obj}, limit=_WALK_LIMIT)
    for value in (*walk.classes, *(node.value for node in walk.nodes)):
        for candidate in filter(_is_definition, (value, type(value))):
            _portable[id(candidate)] = candidate
    install_pickler()
    return obj


def install_pickler() -> None:
    """Replace the pickler that multiprocessing starts processes with. Batches and queues do not use it."""
    if _portable:
        multiprocessing.reduction.dump = _dump  # type: ignore[assignment]


def _dump(obj: Any, file: IO[bytes], protocol: int | None = None) -> None:
    if _portable:
        _ProcessPickler(file, protocol or pickle.DEFAULT_PROTOCOL).dump(obj)
    else:
        _plain_dump(obj, file, protocol)


class _EndMarker:
    """Follows a portable object in the pickle, to mark where its parts end."""


class _ProcessPickler(DefinitionPickler):
    """Sends by value what is registered and all that is part of it. The rest fails or succeeds as it would have."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        reducers = multiprocessing.reduction.ForkingPickler(io.BytesIO()).dispatch_table  # for shared memory and pipes
        super().__init__(file, vars(sys.modules["__main__"]), reducers=reducers, protocol=protocol)
        self._inside = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _EndMarker:
            self._inside = False
            return tuple, ()
        if self._inside:
            return super().reducer_override(value)
        if id(value) in _portable or id(type(value)) in _portable:
            self._inside = True
            return operator.getitem, ((value, _EndMarker()), 0)
        return NotImplemented
