"""--workers and --start-method: the only changes that dlmagic makes to a loader, and only when asked."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from dlmagic.record.codes import FindingCode
from dlmagic.record.model import Settings
from dlmagic.record.options import Options

_CONTEXT = "_DataLoader__multiprocessing_context"
_WITHOUT_WORKERS = {"persistent_workers": False, "prefetch_factor": None, "timeout": 0, _CONTEXT: None}


class Overrides:
    def __init__(self, options: Options, note: Callable[[FindingCode, str, str], None]) -> None:
        self._workers, self._start_method = options.workers, options.start_method
        self._note = note
        self._originals: dict[int, tuple[weakref.ref[Any], dict[str, Any]]] = {}

    def apply(self, loader: Any) -> None:
        """Change the loader before it picks its iterator's class. It forbids some of these as plain assignments."""
        stored, wanted = vars(loader), {}
        if "num_workers" not in stored:
            return
        if self._workers == 0:
            wanted = {"num_workers": 0, **_WITHOUT_WORKERS}
        elif self._workers:
            wanted = {"num_workers": self._workers, "prefetch_factor": stored.get("prefetch_factor") or 2}
        if self._start_method and wanted.get("num_workers", stored["num_workers"]):
            wanted[_CONTEXT] = sys.modules["torch"].multiprocessing.get_context(self._start_method)
        if any(stored.get(name) != value for name, value in wanted.items()):
            wanted["_iterator"] = None  # persistent workers of the old settings wait until the run is over
            self._originals[id(loader)] = weakref.ref(loader), {name: stored.get(name) for name in wanted}
            stored.update(wanted)

    def note_if_ignored(self, settings: Settings) -> None:
        for flag, wanted, found in (
            ("--workers", self._workers, settings["num_workers"]),
            ("--start-method", self._start_method, settings["start_method"]),
        ):
            if wanted is not None and found is not None and wanted != found:
                title = (
                    f"{flag} {wanted} could not be applied to a loader that makes its own iterator; it used {found}."
                )
                self._note("override-not-applied", title, "Set it where that loader is made.")

    def restore(self) -> None:
        for reference, original in self._originals.values():
            if (loader := reference()) is not None:
                vars(loader).update(original)
        self._originals.clear()
