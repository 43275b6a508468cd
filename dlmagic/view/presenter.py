"""Shows a run in the front end that the shell has."""

from __future__ import annotations

from typing import Any

from dlmagic.record.model import Run
from dlmagic.view import html, text


class Presenter:
    def __init__(self, shell: Any, quiet: bool) -> None:
        self.shell, self.quiet = shell, quiet

    def update(self, run: Run) -> None:
        self.run = run

    def finish(self, run: Run, raising: bool) -> None:
        if self.quiet and not run.problems:
            return
        report = text.render(run, with_error=not raising)
        if hasattr(self.shell, "kernel"):
            self.shell.display_pub.publish(
                {"text/html": html.render(run, with_error=not raising), "text/plain": report}
            )
        else:
            print(report)


def presenter_for(shell: Any, quiet: bool) -> Presenter:
    return Presenter(shell, quiet)
