"""One line that says how far a command has got, and goes away when it ends."""

from __future__ import annotations

import sys
import time
import uuid
from typing import Any

from dlmagic.view import console
from dlmagic.view.safe import one_line

_SECONDS_IN_A_LOG = 10.0


class Progress:
    def __init__(self, shell: Any) -> None:
        self._shell = shell if hasattr(shell, "kernel") else None
        self._display: dict[str, str] | None = None
        self._shown = ""
        self._logged = time.monotonic()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        self.show("")

    def show(self, text: str) -> None:
        text = one_line(text)
        if text == self._shown:
            return
        if self._shell:
            first, self._display = not self._display, self._display or {"display_id": uuid.uuid4().hex}
            self._shell.display_pub.publish({"text/plain": text}, transient=self._display, update=not first)
        elif sys.stderr.isatty():
            console.write(f"\r{text.ljust(len(self._shown))}\r", sys.stderr)
        elif text and time.monotonic() - self._logged > _SECONDS_IN_A_LOG:
            self._logged = time.monotonic()
            console.write(f"{text}\n", sys.stderr)
        self._shown = text
