"""What the command does while the program runs: show its progress, and keep its record on disk."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable

from dlmagic.cli import UsageError, output
from dlmagic.cli.footer import Footer
from dlmagic.cli.saving import Files
from dlmagic.diagnose import diagnose
from dlmagic.record.model import Run
from dlmagic.supervisor.frontend import Frontend
from dlmagic.view import text
from dlmagic.view.sections import focus

_SAVE_EVERY = 2.0
_LOG_EVERY = 10.0
_SHOW_EVERY = 0.4
_HELD_UP = 3.0
_MAX_ALERTS = 20


class CommandFrontend(Frontend):
    def __init__(self, files: Files, quiet: bool, rank: int | None, snapshot: Callable[[], Run]) -> None:
        super().__init__()
        self._files, self._quiet, self._rank, self._snapshot = files, quiet, rank, snapshot
        # Ranks share their terminal, so none of them may claim a part of it.
        self._footer = Footer(sys.stderr.fileno()) if output.is_terminal(sys.stderr) and rank is None else None
        self._alerted: set[str] = set()
        self._saved_at = self._shown_at = self._logged_at = 0.0
        self._cannot_save = False

    def update(self, run: Run) -> None:
        if run.seconds - self._shown_at < _SHOW_EVERY:
            return
        self._shown_at = run.seconds
        if run.seconds - self._saved_at >= _SAVE_EVERY:
            self.save(run)
        else:
            run.findings = diagnose(run)
        if run.loaders and (run.problems or not self._quiet):
            self._show(run)

    def save(self, run: Run) -> None:
        self._saved_at, run.findings = run.seconds, diagnose(run)
        try:
            self._files.save(self._snapshot(), page=False)
        except UsageError as error:  # a full disk must not end the training
            if not self._cannot_save:
                output.remark(error)
            self._cannot_save = True

    def close(self) -> None:
        if self._footer:
            self._footer.erase()

    def _show(self, run: Run) -> None:
        label = "" if self._rank is None else f"[rank {self._rank}] "
        # Only a run that is held up gets alerts; any other would repeat them in its report a moment later.
        held_up = any(loader.waiting >= _HELD_UP for loader in run.loaders)
        errors = [finding for finding in run.findings if finding.severity == "error"]
        for key, alert in text.alerts(dataclasses.replace(run, findings=errors)).items() if held_up else ():
            if key not in self._alerted and len(self._alerted) < _MAX_ALERTS:
                self._alerted.add(key)
                output.say(f"{label}{alert}\n", sys.stderr)
        if self._footer:
            current = max(reversed(run.loaders), key=lambda loader: (loader.waiting, loader.pace.last))
            troubled_first = sorted(current.workers, key=lambda worker: not focus.in_trouble(worker))
            table = text.worker_table(
                dataclasses.replace(run, loaders=[dataclasses.replace(current, workers=troubled_first)])
            )
            self._footer.draw([text.progress_line(run), *table.splitlines()[1:]])
        elif run.seconds - self._logged_at >= _LOG_EVERY and (not self._rank or run.problems):
            self._logged_at = run.seconds
            output.say(label + text.progress_line(run), sys.stderr)
