"""The files that --json and --html ask for."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from dlmagic.cli import UsageError
from dlmagic.record import storage
from dlmagic.record.model import Run


@dataclass
class Files:
    json: str | None = None
    html: str | None = None

    def for_rank(self, rank: int) -> Files:
        return Files(*(name and name.replace("{rank}", str(rank)) for name in (self.json, self.html)))

    def spare(self, inputs: Iterable[str]) -> None:
        """Refuse to write over what is being read."""
        taken = {os.path.realpath(name) for name in inputs}
        for name in filter(None, (self.json, self.html)):
            place = os.path.realpath(os.path.expanduser(name))
            if place in taken:
                raise UsageError(f"Saving to {name} would overwrite a file of this command. Choose another name.")
            taken.add(place)

    def save(self, run: Run, page: bool = True) -> None:
        name = self.json
        try:
            if name:
                run.save(name)
            if page and (name := self.html):
                from dlmagic.view import html

                storage.write_text(name, html.page(run))
        except OSError as error:
            raise UsageError(f"Cannot write {name}: {error.strerror}.") from None
