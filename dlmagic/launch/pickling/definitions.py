"""A pickler that sends the notebook's classes and functions by value, with their source lines."""

from __future__ import annotations

import functools
import importlib
import io
import linecache
import marshal
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from dlmagic.introspect import frames

_CACHED_FUNCTION = type(functools.lru_cache(print))

# What dlmagic.portable has registered in this process, by id: a metaclass may make its classes unhashable.
portable_definitions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_definition(value: Any) -> bool:
    """Whether it is a class or function that another process could not import."""
    if not issubclass(type(value), (type, FunctionType, _CACHED_FUNCTION)):
        return False
    return value.__module__ == "__main__" or "<" in getattr(value, "__qualname__", "")


def reduce_module(value: Any) -> Any:
    """The pickle recipe of a module that has a class of its own, as torch.backends.cudnn has; else None."""
    if issubclass(type(value), ModuleType) and type(value) is not ModuleType:
        name = next((name for name, module in sys.modules.copy().items() if module is value), None)
        return name and (importlib.import_module, (name,))
    return None


def reduce_weak(value: Any) -> Any:
    """The same for a weak reference, such as a scheduler leaves on its optimizer."""
    return (weakref.ref, (value(),)) if type(value) is weakref.ref and value() is not None else None


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class DefinitionPickler(cloudpickle.CloudPickler):
    """Unlike cloudpickle's own, it rebuilds the notebook in the receiver's `__main__`: functions go on sharing
    their globals, and an instance of a class can be pickled by name again, as it could in the notebook."""

    def __init__(
        self, file: IO[bytes], namespace: dict[str, Any], reducers: Mapping[type, Any] | None = None, **options: Any
    ) -> None:
        table = {**cloudpickle.CloudPickler.dispatch_table, **(reducers or {})}
        del table[io.TextIOWrapper]  # cloudpickle would turn an open file into a copy of its text
        self.dispatch_table = table
        super().__init__(file, **options)
        self.globals_ref[id(namespace)] = _Call(_main_namespace)
        self._namespace = namespace
        self._sources: dict[str, _Call] = {}

    def reducer_override(self, value: Any) -> Any:
        cls: Any = type(value)
        reduced: Any
        if cls is CodeType:  # marshal keeps the file name, which some versions of cloudpickle drop
            return _load_code, (marshal.dumps(value), self._source_of(value))
        if cls is functools.cached_property:  # it holds a lock before Python 3.12
            return cls, (value.func,), {"attrname": value.attrname}
        if cls is _CACHED_FUNCTION and is_definition(value):
            reduced = _cache, (value.__wrapped__, value.cache_parameters())
        else:
            reduced = reduce_module(value) or super().reducer_override(value)
        if reduced is NotImplemented or not is_definition(value):
            return reduced
        make, arguments, *rest = reduced
        name = value.__name__
        bound = self._namespace.get(name) is value
        return (_define, (make, arguments, name if bound else None, id(value) in portable_definitions), *rest)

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


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _define(make: Callable[..., Any], arguments: tuple[Any, ...], name: str | None, is_portable: bool) -> Any:
    definition = make(*arguments)
    if name:
        _main_namespace()[name] = definition
    if is_portable:
        portable_definitions[id(definition)] = definition
    return definition
