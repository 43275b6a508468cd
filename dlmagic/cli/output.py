"""Printing reports and refusals."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import TextIO

from dlmagic.cli import CLEAN, TROUBLE, WRONG_USAGE
from dlmagic.record.model import Run
from dlmagic.view import console, text
from dlmagic.view.safe import one_line

_STYLES = {"error": "1;31", "warning": "1;33", "dlmagic: healthy": "1;32", "dlmagic": "1", "Fix:": "1"}
_LANDMARKS = re.compile(r"^(?:(error|warning)  \S+|(dlmagic: healthy)|(dlmagic): [a-z ]+|(Fix:))", re.MULTILINE)


def is_terminal(stream: TextIO | None) -> bool:
    """One that understands escape codes. A Windows console says nothing of itself, and gets plain lines."""
    return bool(stream and stream.isatty() and os.environ.get("TERM", "dumb") != "dumb")


def say(lines: str, stream: TextIO | None) -> None:
    """`lines` must have been cleaned. A reader that has gone away, such as `head`, is no error."""
    if stream is None:
        return
    if is_terminal(stream) and not os.environ.get("NO_COLOR"):
        lines = _LANDMARKS.sub(lambda match: f"\x1b[{_STYLES[match[match.lastindex or 0]]}m{match[0]}\x1b[0m", lines)
    try:
        console.write(lines + "\n", stream)
    except OSError:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())  # or Python would try again on its way out, and complain


def report(run: Run, heading: str = "") -> None:
    say("\n".join(filter(None, [one_line(heading, 400), text.render(run)])), sys.stdout)


def remark(message: object) -> None:
    say(f"[dlmagic] {one_line(str(message), 600)}", sys.stderr)


def refuse(reason: object) -> int:
    remark(reason)
    return WRONG_USAGE


def exit_status(run: Run) -> int:
    return CLEAN if run.status == "ok" and not run.problems else TROUBLE
