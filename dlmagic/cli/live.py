"""What the command does while the program runs: show its progress, and keep its record on disk."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from dlmagic.cli import UsageError, output
from dlmagic.cli.footer import Footer
from dlmagic.cli.saving import Files
from dlmagic.diagnose import diagnose
from dlmagic.introspect import code, frames
from dlmagic.record.faults import Frame, format_frames
from dlmagic.record.model import Process, Run
from dlmagic.supervisor.frontend import Frontend
from dlmagic.view import text
from dlmagic.view.sections import focus
from dlmagic.view.sections.incidents import STALL_SECONDS

_SAVE_EVERY = 2.0
_LOG_EVERY = 10.0
_SHOW_EVERY = 0.4
_HELD_UP = 3.0
_MAX_ALERTS = 20


class Live(Frontend):
    def __init__(self, files: Files, quiet: bool, rank: int | None) -> None:
        super().__init__()
        self.refusal = ""  # why the interpreter could not start the program
        self._files, self._quiet, self._rank = files, quiet, rank
        # Ranks share their terminal, so none of them may claim a part of it.
        self._footer = Footer(sys.stderr.fileno()) if output.is_terminal(sys.stderr) and rank is None else None
        self._stack: list[tuple[str, int, str]] = []
        self._alerted: set[str] = set()
        self._saved_at = self._shown_at = self._logged_at = 0.0
        self._cannot_save = False

    def custom(self, payload: Any) -> None:
        self._stack = payload.get("stack", self._stack)
        self.refusal = payload.get("refusal", self.refusal)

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
            self._files.save(dataclasses.replace(run, process=self.with_last_stack(run.process)), page=False)
        except UsageError as error:  # a full disk must not end the training
            if not self._cannot_save:
                output.remark(error)
            self._cannot_save = True

    def close(self) -> None:
        if self._footer:
            self._footer.erase()

    def last_frames(self) -> list[Frame]:
        """Where the main thread last said that it was. A killed process cannot be asked."""
        found: list[Frame] = []
        for file, line, function in self._stack:
            if function in frames.RUNNERS and not code.is_user_file(file):
                found.clear()
            elif not code.is_own_file(file) and file != "<string>":
                found.append(frames.locate(file, line, function))
        return found

    def with_last_stack(self, process: Process) -> Process:
        if process.crash or (process.stall and process.stall.seconds >= STALL_SECONDS):
            return process
        return dataclasses.replace(process, stall=None, stack=format_frames(self.last_frames()) or None)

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
