"""--workers and --start-method: the only changes that dlmagic makes to a loader, and only when asked."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from dlmagic.record.model import Settings
from dlmagic.record.options import Options

_CONTEXT = "_DataLoader__multiprocessing_context"
_WITHOUT_WORKERS = {"persistent_workers": False, "prefetch_factor": None, "timeout": 0, _CONTEXT: None}


class Overrides:
    def __init__(self, options: Options) -> None:
        self._workers, self._start_method = options.workers, options.start_method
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

    def ignored_by(self, settings: Settings) -> Iterator[str]:
        """A sentence for each flag that a loader with these settings did not follow."""
        for flag, wanted, found in (
            ("--workers", self._workers, settings["num_workers"]),
            ("--start-method", self._start_method, settings["start_method"]),
        ):
            if wanted is not None and found is not None and wanted != found:
                yield f"{flag} {wanted} could not be applied to a loader that makes its own iterator; it used {found}."

    def restore(self) -> None:
        for reference, original in self._originals.values():
            if (loader := reference()) is not None:
                vars(loader).update(original)
        self._originals.clear()
