"""Running a notebook's cells in one IPython shell, as Restart and Run All would."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from dlmagic.launch.script import python
from dlmagic.launch.script.program import Job
from dlmagic.launch.script.script_watch import ScriptWatch
from dlmagic.transport import events


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` asks for an event loop, and needs none here."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """A cell's error is printed once, when it has ended the run."""

    showsyntaxerror = showindentationerror = showtraceback


def run(job: Job, watch: ScriptWatch) -> None:
    """Raises the error of the first cell that fails."""
    sys.argv[:] = [job.target]
    os.chdir(os.path.dirname(os.path.abspath(job.target)))
    python.set_first_path(os.getcwd())
    os.environ.setdefault("MPLBACKEND", "agg")  # plt.show() must not wait for a window to be closed
    if isinstance(sys.stdout, io.TextIOWrapper):  # in a kernel, any text can be printed whatever the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    shell = _Shell.instance(config=Config({"HistoryManager": {"enabled": False}}), colors="nocolor")
    _share_sources(shell, watch)
    for cell in job.cells:
        shell.execution_count, before = cell.number, _last_run()
        result = shell.run_cell(_keeping_line_numbers(cell.source), store_history=True)
        inner = _last_run()
        # %%dlrun watched its own subprocess. A watch in this process has handed its loaders over already.
        if inner is not before and inner.launch != "kernel" and (probe := watch.probe()):
            probe.adopt(inner.loaders)
        error = result.error_before_exec or result.error_in_exec
        if error and (not cell.may_raise or isinstance(error, KeyboardInterrupt)):
            raise error


def _last_run() -> Any:
    session = sys.modules.get("dlmagic.session")
    return session.last_run() if session else None


def _keeping_line_numbers(source: str) -> str:
    """IPython drops leading blank lines, and so counts differently from the notebook's editor."""
    code = source.lstrip()
    blank, _, indent = source[: len(source) - len(code)].rpartition("\n")
    if indent or code.startswith("%%") or code == source:
        return source
    return "#\n" * (blank.count("\n") + 1) + code


def _share_sources(shell: Any, watch: ScriptWatch) -> None:
    """The supervisor must be able to quote a cell after a crash."""
    compile_and_cache = shell.compile.cache

    def cache(code: str, number: int = 0, raw_code: str | None = None) -> str:
        name = compile_and_cache(code, number, raw_code=raw_code)
        watch.channel.send(events.CellCompiled(name, code, number))
        return name

    shell.compile.cache = cache
