"""Joins a launch, the rules and a view into one run, and remembers the last."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dlmagic.diagnose import diagnose
from dlmagic.launch.cell import Cell
from dlmagic.launch.choice import run_cell
from dlmagic.record.model import Run
from dlmagic.record.options import Options
from dlmagic.supervisor.frontend import Frontend
from dlmagic.supervisor.outcome import Outcome
from dlmagic.transport.events import Failed
from dlmagic.view.presenter import presenter_for


@dataclass
class LastRun:
    """The last run, with what its record leaves out. The exception is not kept: it may hold workers alive."""

    run: Run
    cell: Cell | None = None
    options: Options | None = None
    raised: Failed | None = None
    history_line: int = 0  # of the notebook cell that it ran in, in IPython's input history
    name_ids: dict[str, int] = field(default_factory=dict)  # to tell which of the kernel's names were set since


@dataclass
class Scanned:
    """What %dlreplay needs to know of a scan."""

    expression: str
    fatal: set[int]  # samples that crashed or hung


last: LastRun | None = None  # one for the process, as `dlmagic.last_run()` is
scanned_since: Scanned | None = None  # the last scan, if no run has followed it


def last_run() -> Run | None:
    """The record of the most recent run in this process, or None if there has been none."""
    return last.run if last else None


def remember(latest: LastRun) -> None:
    global last, scanned_since
    last, scanned_since = latest, None
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        latest.history_line = len(shell.history_manager.input_hist_raw) - 1
        latest.name_ids = {name: id(value) for name, value in list(shell.user_ns.items())}


def remember_scan(scan: Scanned) -> None:
    global scanned_since
    scanned_since = scan


class PresentingFrontend(Frontend):
    """Diagnoses a run as it goes, and shows it."""

    def __init__(self, shell: Any, quiet: bool) -> None:
        super().__init__(shell)
        self._presenter = presenter_for(shell, quiet)

    def update(self, run: Run) -> None:
        run.findings = diagnose(run)
        self._presenter.update(run)

    def finish(self, run: Run, raising: bool) -> None:
        self._presenter.finish(run, raising)


def run_and_diagnose(shell: Any, cell: Cell, options: Options, frontend: Frontend) -> Outcome:
    outcome = run_cell(shell, cell, options, frontend)
    outcome.run.findings = diagnose(outcome.run)
    return outcome


def run_and_show(
    shell: Any, cell: Cell, options: Options, review: Callable[[LastRun], None] = lambda latest: None
) -> BaseException | None:
    """Run a cell, show its report, and return the exception to raise. `review` may first amend the findings."""
    frontend = PresentingFrontend(shell, options.quiet)
    outcome = run_and_diagnose(shell, cell, options, frontend)
    remember(latest := LastRun(outcome.run, cell, options, outcome.raised))
    exception = outcome.exception if not options.no_raise or outcome.run.status == "interrupted" else None
    try:
        review(latest)
    finally:
        frontend.finish(outcome.run, raising=exception is not None)
    return exception
