"""A run in a terminal: a progress line, trouble as soon as it is known, then the text report."""

from __future__ import annotations

import shutil
import sys
from typing import TextIO

from dlmagic.record.model import Run
from dlmagic.view import text

_SECONDS_BETWEEN_LINES = 10.0  # where a line cannot be redrawn, as in a log
_MAX_ALERTS = 20


def write(content: str, stream: TextIO | None = None) -> None:
    """Write what the stream's encoding can hold, and escapes for the rest."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(content.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


class ConsolePresenter:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._alerted: set[str] = set()
        self._drawn = 0  # width of the line on the screen
        self._logged_at = 0.0
        self._finished = False

    def update(self, run: Run) -> None:
        if self._finished or (self._quiet and not run.problems):
            return
        # Only a run that is held up gets alerts; any other would repeat them in its report a moment later.
        if any(loader.waiting >= 1 for loader in run.loaders) or run.process.stall:
            self._alert(run)
        if sys.stderr.isatty():
            self._draw(text.progress_line(run)[: max(1, shutil.get_terminal_size().columns - 1)])
        elif run.seconds - self._logged_at >= _SECONDS_BETWEEN_LINES:
            self._logged_at = run.seconds
            write(text.progress_line(run) + "\n", sys.stderr)

    def finish(self, run: Run, raising: bool) -> None:
        self._finished = True
        self._erase()
        if run.problems or not self._quiet:
            write(text.render(run, raising=raising) + "\n")

    def _alert(self, run: Run) -> None:
        for key, alert in text.alerts(run).items():
            if key not in self._alerted and len(self._alerted) < _MAX_ALERTS:
                self._alerted.add(key)
                self._erase()
                write(alert + "\n\n", sys.stderr)

    def _draw(self, line: str) -> None:
        write("\r" + line.ljust(self._drawn), sys.stderr)  # spaces, because old Windows consoles know no erase code
        self._drawn = len(line)

    def _erase(self) -> None:
        if self._drawn:
            write(f"\r{' ' * self._drawn}\r", sys.stderr)
            self._drawn = 0
