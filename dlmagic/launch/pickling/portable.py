"""`dlmagic.portable`: notebook definitions that reach workers started by spawn or forkserver."""

from __future__ import annotations

import io
import multiprocessing.reduction
import operator
import pickle
import sys
from typing import IO, Any, TypeVar

from dlmagic.introspect.walk import Walk
from dlmagic.launch.pickling.definitions import DefinitionPickler, is_definition, portable_definitions

T = TypeVar("T")
_WALK_LIMIT = 50_000
_plain_dump = multiprocessing.reduction.dump


def portable(obj: T) -> T:
    """Let workers started by spawn or forkserver use what the notebook has defined. Returns `obj` itself.

        loader = DataLoader(dlmagic.portable(dataset), collate_fn=dlmagic.portable(collate), num_workers=4)

    It takes a dataset, a function, a class, a whole loader, or anything that holds them, and also works
    as a decorator. The classes and functions that it reaches then travel by value, with the globals that
    they use, as those are when the workers start.
    """
    walk = Walk({"obj": obj}, limit=_WALK_LIMIT)
    for value in (*walk.classes, *(node.value for node in walk.nodes)):
        for candidate in filter(is_definition, (value, type(value))):
            portable_definitions[id(candidate)] = candidate
    install_pickler()
    return obj


def install_pickler() -> None:
    """Replace the pickler that multiprocessing starts processes with. Batches and queues do not use it."""
    if portable_definitions:
        multiprocessing.reduction.dump = _dump  # type: ignore[assignment]


def _dump(obj: Any, file: IO[bytes], protocol: int | None = None) -> None:
    if portable_definitions:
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
        if id(value) in portable_definitions or id(type(value)) in portable_definitions:
            self._inside = True
            return operator.getitem, ((value, _EndMarker()), 0)
        return NotImplemented
