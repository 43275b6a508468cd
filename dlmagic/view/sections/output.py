"""What each worker printed."""

from __future__ import annotations

import functools

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.view import terminal
from dlmagic.view.nodes import Fold, Piece, Stack
from dlmagic.view.terminal import Line, Span

_OPEN_STREAMS = 8
_LINES_IN_ALL = 1200  # of one loader, shared among its streams
_FEWEST_LINES = 20
_LIVE_LINES = 60
_BLOCK = 10  # lines in one leaf: a full one never changes, so a selection in it survives new output


@functools.lru_cache(maxsize=128)
def excerpt(stream: str, limit: int) -> list[Line]:
    """The first and last lines of a stream, as a terminal would show them."""
    lines = terminal.emulate(stream)
    if len(lines) <= limit + 1:
        return lines
    half = limit // 2
    return [*lines[:half], [Span(f"[... {len(lines) - 2 * half:,} lines left out ...]")], *lines[-half:]]


def _screen(lines: list[Line]) -> Stack:
    starts = range(0, len(lines), _BLOCK)
    return Stack({str(n): Piece("traces.lines", lines=lines[n : n + _BLOCK]) for n in starts}, "dlm-screen")


def node(run: Run, loader: Loader) -> Stack:
    written = [
        (worker.id, name, stream)
        for worker in loader.workers
        for name, stream in (("stderr", worker.stderr), ("stdout", worker.stdout))
        if stream.strip()
    ]
    live = run.status == "running"
    # While streams still grow, equal ones would part and join again under the reader's eyes.
    groups = [[entry] for entry in written] if live else wording.alike(written, lambda entry: entry[1:])
    limit = max(_FEWEST_LINES, _LINES_IN_ALL // max(1, len(groups)))
    stack = Stack()
    for group in groups:
        first, name, stream = group[0]
        title = f"{wording.capital(wording.workers(entry[0] for entry in group))}, {name}"
        screen = _screen(excerpt(stream, min(limit, _LIVE_LINES) if live else limit))
        stack.items[f"{first} {name}"] = Fold(title, screen, open=len(groups) <= _OPEN_STREAMS)
    return stack
