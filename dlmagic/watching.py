"""Watching loaders in this very process: `dlmagic.watch()` and `%dlwatch`."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

from dlmagic import session
from dlmagic.diagnose import diagnose
from dlmagic.errors import LaunchError
from dlmagic.launch.kernel import InProcessRun
from dlmagic.record.model import Run
from dlmagic.record.options import Options
from dlmagic.supervisor.frontend import Frontend
from dlmagic.supervisor.outcome import conclude
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.system import limits


class Watch:
    """A context manager that watches this process's loaders, and gives the run's record."""

    def __init__(self, frontend: Frontend, reason: str, options: Options | None = None) -> None:
        self._frontend, self._reason, self._options = frontend, reason, options or Options()

    def __enter__(self) -> Run:
        self._supervisor = Supervisor(self._options, self._frontend, "kernel", self._reason)
        self._watching = InProcessRun(self._supervisor)
        self._watching.start()
        return self._supervisor.run

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.stop(error)

    def stop(self, error: BaseException | None, only_with_loaders: bool = False) -> None:
        self._watching.stop(error)
        outcome = conclude(self._supervisor, error)
        run = outcome.run
        run.findings = diagnose(run)
        if run.loaders or not only_with_loaders:
            session.remember(session.LastRun(run, raised=outcome.raised))
        if isinstance(self._frontend, session.PresentingFrontend):
            self._frontend.finish(run, raising=error is not None)


def watch() -> Watch:
    """Watch the loaders that this process iterates, with or without IPython:

        with dlmagic.watch() as run:
            train()
        print(run.findings)

    The code runs as it would otherwise, its errors included, and nothing is shown unless there is a
    finding. Every hook is undone on exit. Watches may be nested, and opened in several threads.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return Watch(session.PresentingFrontend(shell, quiet=True), "dlmagic.watch()")


class CellWatcher:
    """Opens a watch around every cell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._watch: Watch | None = None
        self._depth = 0  # magics such as %%capture run cells inside cells
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)

    def close(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before)
        self._shell.events.unregister("post_run_cell", self._after)
        self._stop(None)

    def _before(self, info: Any) -> None:
        self._depth += 1
        if self._depth == 1 and not info.raw_cell.lstrip().startswith(("%%dl", "%dl")):  # those watch for themselves
            try:
                limits.check()
            except LaunchError as refusal:
                print(f"[dlmagic] This cell is not watched. {refusal}", file=sys.stderr)
                return
            self._watch = Watch(session.PresentingFrontend(self._shell, quiet=True), "%dlwatch")
            self._watch.__enter__()

    def _after(self, result: Any) -> None:
        self._depth = max(0, self._depth - 1)
        if not self._depth:
            self._stop(result.error_in_exec if result else None)

    def _stop(self, error: BaseException | None) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.stop(error, only_with_loaders=True)
