"""Which probe, iterator and watch a hook is dealing with."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

from dlmagic.probe.fetch.fetch_watch import WATCH_ATTRIBUTE
from dlmagic.probe.loop.iterator_watch import IteratorWatch
from dlmagic.probe.loop.loop_probe import LoopProbe

open_probes: list[LoopProbe] = []
this_thread = threading.local()  # .building: a weak reference to the iterator that it made last
by_dataset: dict[int, weakref.ref[Any]] = {}  # iterators by the id of their dataset, for workers that are threads


def active() -> LoopProbe | None:
    """The innermost probe that this thread opened, else the innermost of the process."""
    own = [probe for probe in open_probes if probe.pid == os.getpid() and probe.open]
    return next((probe for probe in reversed(own) if probe.thread == threading.get_ident()), own[-1] if own else None)


def watch_of(iterator: Any) -> IteratorWatch | None:
    watch = vars(iterator).get(WATCH_ATTRIBUTE) if iterator is not None else None
    return watch if watch and watch.probe.open and watch.probe.pid == os.getpid() else None


def building() -> Any:
    reference = getattr(this_thread, "building", None)
    return reference() if reference else None
