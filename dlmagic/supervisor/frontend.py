"""Where a run's output goes."""

from __future__ import annotations

import base64
import contextlib
import sys
from typing import Any

from dlmagic.record.model import Run
from dlmagic.transport.events import JupyterMessage


class Frontend:
    """Passes a cell's output on to the notebook or the terminal. Subclasses show the run itself."""

    def __init__(self, shell: Any = None) -> None:
        self.shell = shell

    def update(self, run: Run) -> None:
        """Show the run as it is now. Called up to five times a second."""

    def custom(self, payload: Any) -> None:
        """Take data that the cell sent with `dlmagic.launch.cell.emit`."""

    def write(self, fd: int, text: str) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # the cell may have closed it
            stream = sys.stdout if fd == 1 else sys.stderr
            stream.write(text)
            if not hasattr(self.shell, "kernel"):  # a kernel's streams flush on a timer, which spares the server
                stream.flush()

    def message(self, event: JupyterMessage) -> None:
        """Send a Jupyter message that the cell's process could not send itself: a display, a result, a widget's."""
        kernel, content = getattr(self.shell, "kernel", None), event.content
        if kernel is None:
            if text := content.get("data", {}).get("text/plain"):
                self.write(1, f"{text}\n")
            return
        sys.stdout.flush()
        sys.stderr.flush()
        kernel.session.send(
            kernel.iopub_socket,
            event.type,
            content,
            parent=self.shell.parent_header,
            metadata=event.metadata,
            buffers=[base64.b64decode(buffer) for buffer in event.buffers],
        )
