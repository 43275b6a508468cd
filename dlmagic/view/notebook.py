"""A run in a notebook: the live panel while it lasts, then a plain report that survives saving."""

from __future__ import annotations

import threading
import uuid
from typing import Any

from dlmagic.record.model import Run
from dlmagic.view import html, panel, text
from dlmagic.view.widgets import Workshop

_WITHOUT_WIDGETS = "dlmagic is watching this cell. Its report follows when the cell ends or is interrupted."


class NotebookPresenter:
    def __init__(self, shell: Any, quiet: bool) -> None:
        self._shell, self._quiet = shell, quiet
        self._workshop = Workshop()
        self._panel: panel.LivePanel | None = None
        self._display: dict[str, str] | None = None
        self._finished = False
        self._lock = threading.Lock()  # under the kernel launch, a last update may race with the finish

    def update(self, run: Run) -> None:
        with self._lock:
            if self._finished:
                return
            if self._panel:
                self._panel.update(run)
            elif run.problems or not self._quiet:
                self._panel = panel.LivePanel(run, self._workshop)
                self._display = {"display_id": uuid.uuid4().hex}
                live = {**panel.view_of(self._panel.widget), "text/plain": _WITHOUT_WIDGETS}
                self._shell.display_pub.publish(live, transient=self._display)

    def finish(self, run: Run, raising: bool) -> None:
        with self._lock:
            self._finished = True
            report = None
            try:
                if run.problems or not self._quiet:
                    report = {
                        "text/html": html.render(run, raising=raising),
                        "text/plain": text.render(run, raising=raising),
                    }
            finally:
                # An output cannot be removed, only emptied. The report goes below what the cell printed, where
                # the reader of a long log ends up, and next to the error.
                if self._display:
                    self._shell.display_pub.publish({"text/plain": ""}, transient=self._display, update=True)
                if report:
                    self._shell.display_pub.publish(report)
                self._workshop.close()
                self._panel = None
