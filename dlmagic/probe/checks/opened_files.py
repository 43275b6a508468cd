"""The files that each sample opens, so that one which breaks the model can be named without fetching it again."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import deque
from typing import Any

from dlmagic.introspect import origins
from dlmagic.probe.checks.base import Batch, LoaderCheck
from dlmagic.transport import events

_MOST_UNSENT, _MOST_IN_A_BATCH = 1 << 14, 1 << 12
_opened: dict[int, tuple[list[float], list[tuple[int, Any]]]] = {}  # by thread: a fetch's marks, and rows with paths


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        marks, paths = _opened.get(threading.get_ident(), ([], []))
        paths += [(len(marks) - 1, arguments[0])] * (len(paths) < _MOST_IN_A_BATCH)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


class OpenedFiles(LoaderCheck):
    def __init__(self) -> None:
        self._unsent: deque[tuple[int | str, str]] = deque(maxlen=_MOST_UNSENT)

    @classmethod
    def is_wanted(cls, invitation: events.Invitation) -> bool:
        """An audit hook cannot be removed, so the kernel gets none. Nor does a dataset that reads no file."""
        return invitation.opens_files and os.getpid() != invitation.supervisor

    def before_fetch(self, batch: Batch) -> None:
        _listen()
        if batch.one_by_one or not batch.auto_collation:
            _opened[threading.get_ident()] = batch.marks, []

    def after_fetch(self, batch: Batch) -> None:
        for row, given in _opened.pop(threading.get_ident(), ((), ()))[1]:
            # Those after the last row were opened by collate_fn.
            if 0 <= row < batch.count and (path := origins.opened_data(given)) and os.path.isfile(path):
                self._unsent.append((origins.plain_index(batch.indices[row]), path))

    def report(self, event: events.Fetched) -> None:
        event.opened = [list(self._unsent.popleft()) for _ in range(len(self._unsent))]
