"""A notebook cell, and running it as IPython would in whichever process the launch chose."""

from __future__ import annotations

import asyncio
import functools
import sys
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from dlmagic.introspect import frames, variables
from dlmagic.probe import hooks
from dlmagic.system.patching import Patches
from dlmagic.transport import events


@dataclass
class Cell:
    text: str
    number: int | None = None  # the notebook's execution count
    prelude: str = ""  # run first, in the same process, with its own names: an experiment's set-up
    experiment: bool = False  # dlmagic's own code, such as a scan, which must not move into the kernel to write

    @classmethod
    def of_magic(cls, line: str, body: str) -> Cell:
        """The cell under `%%dlrun`. A comment takes the magic's place, so that line numbers are the notebook's."""
        text = body if body.lstrip().startswith("%%") else f"# %%dlrun {line}".rstrip() + f"\n{body}"
        return cls(text, current_number())

    def python_source(self, shell: Any) -> str:
        """The text with its magics turned into Python."""
        try:
            return str(shell.transform_cell(self.text))
        except Exception:  # running the cell will say what is wrong with it
            return ""

    def values_read(self, shell: Any) -> dict[str, Any]:
        """The notebook's variables that the cell may read."""
        # With __file__, spawned workers import the main script, as the kernel's would.
        names = ["__file__", *variables.names_read(self.python_source(shell)), *variables.words(self.prelude)]
        return {name: shell.user_ns[name] for name in names if name in shell.user_ns}


def current_number() -> int | None:
    stack = frames.live_stack(sys._getframe())
    return frames.place_of(stack[0].f_code).cell if stack else None


def execute(shell: Any, cell: Cell) -> BaseException | None:
    """Run the cell in this process. Its error is returned and not shown, since the kernel raises it again."""
    patches, compile_and_cache = Patches(), shell.compile.cache

    def cache(code: str, number: int = 0, raw_code: str | None = None) -> str:
        name = compile_and_cache(code, number if cell.number is None else cell.number, raw_code=raw_code)
        if cell.number is not None:
            frames.cell_numbers[name] = cell.number
        if probe := hooks.active():
            probe.channel.send(events.CellCompiled(name, code, cell.number))
        return name

    patches.set(shell.compile, "cache", cache)
    for name in ("showtraceback", "showsyntaxerror", "showindentationerror"):
        patches.set(shell, name, lambda *args, **kwargs: None)
    if asyncio._get_running_loop():
        patches.on_undo(functools.partial(setattr, shell, "loop_runner", shell.loop_runner))  # a trait
        shell.loop_runner = _await_on_running_loop
    try:
        exec(cell.prelude, {})
        result = shell.run_cell(cell.text, store_history=False)
    except BaseException as error:  # an interrupt between the cell's statements
        return error
    finally:
        patches.undo()
    return result.error_before_exec or result.error_in_exec


def _await_on_running_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a top-level `await` on the kernel's event loop, to which the notebook's tasks and queues are tied."""
    loop: Any = asyncio.get_running_loop()
    outer, scheduled = asyncio.current_task(), len(loop._ready)
    if outer:
        asyncio.tasks._leave_task(loop, outer)
    task, interrupt = loop.create_task(coroutine), None
    try:
        while not task.done():
            try:
                loop._run_once()
            except KeyboardInterrupt as error:
                interrupt = error
                task.cancel()
    finally:
        if outer:
            asyncio.tasks._enter_task(loop, outer)
        while len(loop._ready) < scheduled:  # the turn of the loop that called us has counted them already
            loop.call_soon(int)
    if interrupt:
        raise interrupt
    return task.result()
