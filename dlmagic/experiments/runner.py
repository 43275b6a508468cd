"""Running one of dlmagic's own functions on a user's object, through the launch that a cell would get."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dlmagic import session
from dlmagic.errors import LaunchError, Refusal
from dlmagic.launch.cell import Cell
from dlmagic.record.model import Run
from dlmagic.record.options import Options
from dlmagic.supervisor.frontend import Frontend
from dlmagic.supervisor.outcome import Outcome
from dlmagic.transport.events import JupyterMessage
from dlmagic.view.safe import one_line

_NAME = "dlmagic_subject"


class Listener(Frontend):
    """Takes what a job emits, and drops what it prints: a million samples may each print a line."""

    def __init__(
        self, shell: Any, receive: Callable[[Any], None] = lambda _: None, tick: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(shell)
        self._receive, self._tick = receive, tick

    def update(self, run: Run) -> None:
        self._tick()

    def custom(self, payload: Any) -> None:
        self._receive(payload)

    def write(self, fd: int, text: str) -> None:
        pass

    def message(self, event: JupyterMessage) -> None:
        pass


def call_text(function: Callable[..., None], *names: str, **plain: Any) -> str:
    """Source that calls a module's function without binding a name. `plain` values must be literals."""
    arguments = ", ".join([*names, *(f"{key}={value!r}" for key, value in plain.items())])
    return f"__import__('importlib').import_module({function.__module__!r}).{function.__name__}({arguments})\n"


def run_job(
    shell: Any, function: Callable[..., None], value: Any, options: Options, listener: Listener, **plain: Any
) -> Outcome:
    """Calls `function(value, **plain)`. The value goes by a name, since names are what every launch carries."""
    own_name = next((name for name, held in shell.user_ns.items() if held is value and name[0] != "_"), None)
    name = own_name or _NAME
    shell.user_ns[name] = value
    try:
        cell = Cell(call_text(function, name, **plain), experiment=True)
        return session.run_and_diagnose(shell, cell, options, listener)
    except LaunchError as error:
        raise Refusal(one_line(str(error), 600)) from None
    finally:
        shell.user_ns.pop(_NAME, None)


def early_end(run: Run) -> str:
    """Why a job did not finish; empty if it did."""
    if run.status in ("ok", "interrupted"):
        return "" if run.status == "ok" else "it was interrupted"
    return one_line(run.error.summary, 400).rstrip(".") if run.error else run.status
