"""%%dlrun, %dlwatch and %dlpanel."""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments

from dlmagic import headroom
from dlmagic.errors import LaunchError
from dlmagic.magics import arguments
from dlmagic.record.options import Options


@magics_class
class RunMagics(Magics):
    _watcher: Any = None

    @magic_arguments()
    @argument("loader", nargs="*", help="Line form only: a loader, to run one epoch of.")
    @argument(
        "--timeout",
        type=arguments.seconds,
        metavar="S",
        help="Stop once the cell has waited S seconds for one batch or for a loader to start. By default it never "
        "stops, and shows where stalled workers are.",
    )
    @argument("--workers", type=arguments.at_least(0), metavar="N", help="Use N workers in every loader.")
    @argument(
        "--start-method",
        choices=multiprocessing.get_all_start_methods(),
        help="Start workers this way: spawn shows on Linux what Windows and macOS will do.",
    )
    @argument("--max-batches", type=arguments.at_least(1), metavar="N", help="End each epoch after N batches.")
    @argument(
        "--keep",
        type=arguments.names,
        action="extend",
        metavar="a,b",
        help="Copy these names back into the notebook, also after an error. Objects that it already had are updated "
        "in place, so an optimizer stays tied to its model.",
    )
    @argument(
        "--launch",
        choices=arguments.LAUNCHES,
        default="auto",
        help="Where the cell runs: in a fork of the kernel, in a new interpreter, or in the kernel itself.",
    )
    @argument(
        "--verify",
        action="store_true",
        help="Test the first finding by experiment. The cell runs five more times, three of them with one thing "
        "changed, so its side effects, such as files that it writes, happen again.",
    )
    @argument("--no-raise", action="store_true", help="Do not raise the cell's error.")
    @argument("--quiet", action="store_true", help="Show no report unless there is a finding.")
    @line_cell_magic
    def dlrun(self, line: str, cell: str | None = None) -> None:
        """Run a cell in a subprocess, watch its DataLoaders, and say why they fail.

        Put it on top of a cell that iterates a loader, or name a loader to run one epoch of::

            %%dlrun --timeout 30
            for images, labels in loader:
                ...

            %dlrun loader --workers 4

        The cell sees the notebook's names, and its output appears as usual. A panel shows every
        worker, and each finding gives the cause, the sample, the line and the fix. The cell's error
        is raised again here. `dlmagic.last_run()` returns the record.

        Names that the cell sets, trained weights too, stay in the subprocess unless you use --keep
        or --launch kernel. Files that it writes are written for real. A cell that can reach an open
        writer or a thread of the kernel's runs in the kernel, and the report says why.
        """
        __tracebackhide__ = True
        try:
            headroom.check()
            error = self._run(line, cell)
        except LaunchError as refusal:  # its message says all, and formatting frames would need descriptors
            error, message = refusal.with_traceback(None), f"LaunchError: {refusal}"
            error._render_traceback_ = lambda: [message]  # type: ignore[attr-defined]
        if error:
            raise_in_cell(self.shell, error)

    def _run(self, line: str, cell: str | None) -> BaseException | None:
        from dlmagic import session
        from dlmagic.launch.cell import Cell, current_number

        parsed = arguments.parse(self.dlrun, line)
        given = {entry.name: getattr(parsed, entry.name) for entry in dataclasses.fields(Options)}
        options = Options(**{name: value for name, value in given.items() if value is not None})
        if cell is None:
            loader = arguments.expression(parsed.loader, "Use %dlrun LOADER, or put %%dlrun on top of a cell.")
            job = Cell(f"for _batch in {loader}: pass\n", current_number())
        elif parsed.loader:
            raise UsageError(f"%%dlrun takes only flags, not {' '.join(parsed.loader)}. Code goes on the lines below.")
        else:
            job = Cell.of_magic(line, cell)
        return session.run_and_show(self.shell, job, options, functools.partial(self._review, parsed.verify))

    def _review(self, verifying: bool, memory: Any) -> None:
        from dlmagic.remedy import names

        if verifying:
            from dlmagic.remedy.verify.command import verify

            verify(self.shell, memory)
        names.add_keep_hints(self.shell, memory)

    @magic_arguments()
    @argument("state", choices=("on", "off"))
    @line_magic
    def dlwatch(self, line: str) -> None:
        """Watch the loaders of every later cell, in the kernel itself. Silent unless there is a finding."""
        from dlmagic.watching import CellWatcher

        if arguments.parse(self.dlwatch, line).state == "off":
            self.close()
        elif not self._watcher:
            self._watcher = CellWatcher(self.shell)

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()

    @magic_arguments()
    @argument("file", nargs="*", help="A run saved as JSON, or a folder of ranks. Default: the last run.")
    @line_magic
    def dlpanel(self, line: str) -> None:
        """Show the interactive panel of the last run again, or of a saved one."""
        import dlmagic
        from dlmagic import ranks
        from dlmagic.view import panel

        file = arguments.unquote(arguments.parse(self.dlpanel, line).file)
        try:
            run = ranks.load(file) if file else dlmagic.last_run()
        except (OSError, dlmagic.RecordError) as error:
            raise UsageError(str(error)) from None
        if run is None:
            raise UsageError("There has been no run yet. Use %%dlrun first, or give the file of a saved run.")
        panel.show(run)


def raise_in_cell(shell: Any, error: BaseException) -> NoReturn:
    """IPython shows the traceback as it is now, without the frames of the magic."""
    __tracebackhide__ = True
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_name == "run_code":
        trace = trace.tb_next

    def render() -> list[str]:
        del error._render_traceback_  # type: ignore[attr-defined]
        return list(shell.InteractiveTB.structured_traceback(type(error), error, trace, tb_offset=0))

    if trace and not isinstance(error, SyntaxError) and not hasattr(error, "_render_traceback_"):
        error._render_traceback_ = render  # type: ignore[attr-defined]
    raise error
