"""Runs a notebook's cells in one IPython shell, as Restart and Run All would."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from dlmagic.launch.script.program import Program, set_first_path
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import CellCompiled


class _Shell(InteractiveShell):
    def enable_gui(self, gui: str | None = None) -> None:
        """Do nothing: `%matplotlib inline` asks for an event loop, and needs none here."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """Show nothing: a cell's error is printed once, when it has ended the run."""

    showsyntaxerror = showindentationerror = showtraceback


def run(program: Program, channel: Channel, get_probe: Callable[[], Any]) -> None:
    """Run the cells, and raise the error of the first that fails."""
    sys.argv[:] = [program.target]
    os.chdir(os.path.dirname(os.path.abspath(program.target)))
    set_first_path(os.getcwd())
    os.environ.setdefault("MPLBACKEND", "agg")  # plt.show() must not wait for a window to be closed
    if isinstance(sys.stdout, io.TextIOWrapper):  # in a kernel, any text can be printed whatever the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    shell = _Shell.instance(config=Config({"HistoryManager": {"enabled": False}}), colors="nocolor")
    compile_and_cache = shell.compile.cache

    def cache(code: str, number: int = 0, raw_code: str | None = None) -> str:
        name = compile_and_cache(code, number, raw_code=raw_code)
        channel.send(CellCompiled(name, code, number))  # so that the supervisor can quote it after a crash
        return name

    shell.compile.cache = cache
    for number, cell in enumerate(program.cells, 1):
        shell.execution_count, before = number, _last_run()
        result = shell.run_cell(_keeping_line_numbers(cell.source), store_history=True)
        inner = _last_run()
        # %%dlrun watched its own subprocess. A watch in this process has handed its loaders over already.
        if inner is not before and inner.launch != "kernel" and (probe := get_probe()):
            probe.adopt(inner.loaders)
        error = result.error_before_exec or result.error_in_exec
        if error and (not cell.may_raise or isinstance(error, KeyboardInterrupt)):
            raise error


def _last_run() -> Any:
    session = sys.modules.get("dlmagic.session")
    return session.last_run() if session else None


def _keeping_line_numbers(source: str) -> str:
    """Turn leading blank lines into comments. IPython drops them, and would count lines unlike the editor."""
    code = source.lstrip()
    blank, _, indent = source[: len(source) - len(code)].rpartition("\n")
    if indent or code.startswith("%%") or code == source:
        return source
    return "#\n" * (blank.count("\n") + 1) + code
