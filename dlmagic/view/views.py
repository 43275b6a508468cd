"""The views of a run: tabs in the panel, folds in the report."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.view import safe
from dlmagic.view.nodes import Fold, Stack, aside
from dlmagic.view.sections import data, descriptors, focus, identity, output, timeline, traces, workers

_OPEN_LOADERS = 2


class Scope(NamedTuple):
    run: Run
    loaders: list[Loader]  # those to go into
    raising: bool = False


class View(NamedTuple):
    title: str
    build: Callable[[Scope], Stack]
    empty: str  # said in a tab that has nothing to show


def _each_loader(section: Callable[[Run, Loader], Stack]) -> Callable[[Scope], Stack]:
    def build(scope: Scope) -> Stack:
        run, stack = scope.run, Stack()
        suspects = [loader.id for loader in scope.loaders if focus.is_suspect(run, loader)]
        opened = (suspects or [loader.id for loader in scope.loaders])[:_OPEN_LOADERS]
        for loader in scope.loaders:
            body = section(run, loader)
            # A live panel always names the loader, so that nothing moves when a second one appears.
            named = len(run.loaders) > 1 or run.status == "running"
            is_open = run.status == "running" or loader.id in opened
            stack.items[str(loader.id)] = Fold(safe.loader_name(loader), body, is_open) if named else body
        if stack and (left_out := len(run.loaders) - len(scope.loaders)):
            where = "the final report" if run.status == "running" else "%dlpanel"
            stack.items["left out"] = aside(f"For {wording.counted(left_out, 'more loader')}, see {where}.")
        return stack

    return build


_NO_LOADER = "No DataLoader has been iterated."
WORKERS = View("Workers", _each_loader(workers.node), _NO_LOADER)
TRACEBACKS = View("Tracebacks", lambda scope: traces.node(scope.run, scope.raising), "Nothing has raised or crashed.")
VIEWS = (
    WORKERS,
    TRACEBACKS,
    View("Output", _each_loader(output.node), "No worker has printed anything."),
    View("Timeline", _each_loader(timeline.node), "Nothing has been timed."),
    View("Data", _each_loader(data.node), "No batch has been seen."),
    View("Identity", _each_loader(identity.node), _NO_LOADER),
    View("Descriptors", _each_loader(descriptors.node), _NO_LOADER),
)
