"""The files that --json and --html ask for."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dlmagic.cli import UsageError, output
from dlmagic.record import storage
from dlmagic.record.model import Run
from dlmagic.view import report

_REMIND_AFTER = 2.0  # seconds of waiting for a pipe's reader, before saying so


@dataclass
class Files:
    json: str | None = None
    html: str | None = None

    def for_rank(self, rank: int) -> Files:
        return Files(*(name and name.replace("{rank}", str(rank)) for name in (self.json, self.html)))

    def spare(self, inputs: Iterable[str]) -> None:
        """Raise UsageError if saving would overwrite one of `inputs`, or both files are the same."""
        taken = {os.path.realpath(name) for name in inputs}
        for name in filter(None, (self.json, self.html)):
            place = os.path.realpath(os.path.expanduser(name))
            if place in taken:
                raise UsageError(f"Saving to {name} would overwrite a file of this command. Choose another name.")
            taken.add(place)

    def on_disk(self) -> Files:
        return Files(*(name if name and not storage.is_stream(name) else None for name in (self.json, self.html)))

    def streams(self) -> Files:
        """Pipes and devices, which take one record and may keep their writer waiting."""
        return Files(*(name if name and storage.is_stream(name) else None for name in (self.json, self.html)))

    def save(self, run: Run, page: bool = True) -> None:
        if self.json:
            with _writing(self.json):
                run.save(self.json)
        if page and self.html:
            with _writing(self.html):
                storage.write_text(self.html, report.page(run))


@contextlib.contextmanager
def _writing(name: str) -> Iterator[None]:
    reminder = threading.Timer(_REMIND_AFTER, output.remark, [f"Waiting for a program to read {name}."])
    if storage.is_stream(name):
        reminder.start()
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {name}: {error.strerror}.") from None
    finally:
        reminder.cancel()
