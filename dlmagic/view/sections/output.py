"""What each worker printed."""

from __future__ import annotations

import functools

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.view import terminal
from dlmagic.view.nodes import Fold, Stack, TerminalLines, stack
from dlmagic.view.safe import loader_name
from dlmagic.view.sections.scope import in_trouble

_OPEN_STREAMS = 8
_LINES_IN_ALL = 1200  # of one loader, shared among its streams
_FEWEST_LINES = 20
_LIVE_LINES = 60
_LAST_LINES = 12
_BLOCK = 10  # lines in one leaf: a full one never changes, so a selection in it survives new output


@functools.lru_cache(maxsize=128)
def _screen(stream: str, limit: int) -> Stack:
    """The first and last lines of a stream, as a terminal would show them."""
    lines, half = terminal.emulate(stream), limit // 2
    if len(lines) > limit + 1:
        lines[half:-half] = [[terminal.Span(f"[... {len(lines) - 2 * half:,} lines left out ...]")]]
    return stack(*(TerminalLines(lines[n : n + _BLOCK]) for n in range(0, len(lines), _BLOCK)), style="screen")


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
    folds = Stack()
    for group in groups:
        first, name, stream = group[0]
        title = f"{wording.capital(wording.workers(entry[0] for entry in group))}, {name}"
        screen = _screen(stream, min(limit, _LIVE_LINES) if live else limit)
        folds.items[f"{first} {name}"] = Fold(title, screen, open=len(groups) <= _OPEN_STREAMS)
    return folds


def stderr_endings(run: Run) -> list[Fold]:
    """The end of stderr of workers in trouble. Native code often explains itself only there."""
    folds = []
    for loader in run.loaders:
        troubled = [worker for worker in loader.workers if in_trouble(worker) and worker.stderr.strip()]
        for group in wording.alike(troubled, lambda worker: worker.stderr):
            title = f"End of stderr of {wording.workers(worker.id for worker in group)} of {loader_name(loader)}:"
            folds.append(Fold(title, TerminalLines(terminal.emulate(group[0].stderr)[-_LAST_LINES:])))
    return folds
