"""The program to watch, and running it as `python script.py` or `python -m module` would.

`runpy.run_path` would not do: it puts the old `__main__` back when the script's last line has run, and exit
handlers, threads and pickles still need the script's.
"""

from __future__ import annotations

import importlib.machinery
import os
import pkgutil
import runpy
import sys
from dataclasses import dataclass, field
from types import TracebackType
from typing import Literal

from dlmagic.record.options import Options
from dlmagic.transport.events import Invitation


@dataclass
class CodeCell:
    source: str = ""
    may_raise: bool = False


@dataclass
class Program:
    """What the command tells the interpreter that it starts."""

    kind: Literal["script", "module", "notebook"] = "script"
    target: str = ""
    args: list[str] = field(default_factory=list)
    cells: list[CodeCell] = field(default_factory=list)
    options: Options = field(default_factory=Options)
    invitation: Invitation = field(default_factory=Invitation)


class CannotStart(Exception):
    """There is no such program."""


def run_as_main(program: Program) -> None:
    main = vars(sys.modules["__main__"])
    for name in [name for name in main if not name.startswith("__")]:
        del main[name]
    path = os.path.abspath(program.target)
    sys.argv[:] = [program.target, *program.args]
    if program.kind == "module":
        sys.argv[0] = "-m"  # until runpy has found its file
        set_first_path(os.getcwd())
        _run_module(program.target, set_argv=True)
    elif pkgutil.get_importer(path):  # a folder or a zip file
        set_first_path(path, always=True)
        _run_module("__main__", set_argv=False)
    else:
        set_first_path(os.path.dirname(os.path.realpath(path)))
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        try:
            source = loader.get_data(path)
        except OSError as error:
            raise CannotStart(f"Cannot read {program.target}: {error.strerror}.") from None
        main.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(source, path, "exec", dont_inherit=True), main)


def set_first_path(folder: str, always: bool = False) -> None:
    """Put `folder` in place of the entry that `python -c` adds to sys.path, unless -I or -P has left that out."""
    if sys.path[:1] == [""]:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _run_module(name: str, set_argv: bool) -> None:
    try:
        runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]
    except SystemExit as error:
        if isinstance(error.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise CannotStart(f"Cannot run it: {error.__context__}.") from None
        raise


def print_uncaught(error: BaseException, by_cell: bool) -> None:
    """Print an error as Python does, through the script's own hook if it has set one, and without dlmagic's frames."""
    from dlmagic.introspect import code, frames

    if by_cell:
        print(frames.describe_error(error).format(), end="", file=sys.stderr)
        return
    for each in frames.chain(error):
        entries, trace = [], each.__traceback__
        while trace:
            if not code.is_own_file(trace.tb_frame.f_code.co_filename):
                entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        each.__traceback__ = trace
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    sys.excepthook(type(error), error, error.__traceback__)
