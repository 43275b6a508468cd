"""The interactive panel. Its controls work in the browser alone, since a busy kernel answers no callback."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display

from dlmagic.record.model import Run
from dlmagic.view import console, html, markup, text
from dlmagic.view.nodes import Stack, aside
from dlmagic.view.pacing import Allowance, Chore
from dlmagic.view.sections import findings, focus, notes, progress, traces, verdict
from dlmagic.view.sections.incidents import STALL_SECONDS
from dlmagic.view.views import VIEWS, WORKERS, Scope, View
from dlmagic.view.widgets import Mirror, Workshop

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_ABOVE_TABS = (verdict.node, findings.node, traces.stalls_node, progress.node)
_HEADLINE = Allowance(0.9, 0.001)
_PROGRESS = Allowance(0.5, 0.002)
_WORKER_TABLE = Allowance(0.8, 0.0025)
_DETAIL = Allowance(2.3, 0.0005)
# Drawing the closed tabs takes 0.1 s of a core, which a short and healthy run would lose for nothing.
_DETAIL_AFTER_SECONDS = 5.0


class LivePanel:
    """Follows a run that is still changing. The kernel cannot know which tab is open, so it refreshes them all."""

    def __init__(self, run: Run, workshop: Workshop) -> None:
        self._run, self._workshop = run, workshop
        self._news = _news(run)
        self._chores: list[Chore] = []
        above = [self._follow(part, _PROGRESS if part is progress.node else _HEADLINE) for part in _ABOVE_TABS]
        panes = [
            self._follow(functools.partial(_live_pane, view), _WORKER_TABLE if view is WORKERS else _DETAIL)
            for view in VIEWS
        ]
        self.widget = _assemble(workshop, above, panes, self._follow(notes.node, _DETAIL))

    def _follow(self, section: Callable[[Run], Stack], allowance: Allowance) -> Any:
        mirror = Mirror(self._workshop)

        def refresh() -> Any:
            postponed = allowance is _DETAIL and _is_young_and_calm(self._run)
            return mirror.show(Stack({"section": None if postponed else section(self._run)}, "dlm-section"))

        self._chores.append(Chore(refresh, allowance))
        return refresh()

    def update(self, run: Run) -> None:
        self._run, news, now = run, _news(run), time.monotonic()
        for chore in self._chores:
            chore.tick(now, force=news != self._news)
        self._news = news


def _is_young_and_calm(run: Run) -> bool:
    workers = (worker for loader in run.loaders for worker in loader.workers)
    return run.seconds < _DETAIL_AFTER_SECONDS and not run.problems and not any(map(focus.in_trouble, workers))


def _news(run: Run) -> Hashable:
    """Changes when something happens that must show at once, whatever it costs."""
    return (
        run.status,
        bool(run.loaders),
        bool(run.process.stall and run.process.stall.seconds >= STALL_SECONDS),
        tuple((finding.code, finding.severity, finding.loader) for finding in run.findings),
        tuple(
            (loader.id, worker.id, worker.status)
            for loader in run.loaders
            for worker in loader.workers
            if focus.in_trouble(worker)
        ),
    )


def _pane(view: View, scope: Scope) -> Stack:
    return view.build(scope) or Stack({"empty": aside(view.empty)})


def _live_pane(view: View, run: Run) -> Stack:
    return _pane(view, Scope(run, focus.loaders(run, progress.LOADERS_SHOWN)[0]))


def _assemble(workshop: Workshop, above: list[Any], panes: list[Any], below: Any) -> Any:
    titles = [view.title for view in VIEWS]
    tabs = workshop.make(ipywidgets.Tab, "dlm-tabs", children=panes)
    for position, title in enumerate(titles):
        tabs.set_title(position, title)  # the one way that ipywidgets 7 and 8 share
    style = workshop.html(str(markup.stylesheet("report", "panel")), position=None)
    return workshop.make(ipywidgets.VBox, f"{markup.ROOT_CLASSES} dlm-panel", children=[style, *above, tabs, below])


def view_of(widget: Any) -> dict[str, Any]:
    """The part of a display message that shows a widget."""
    return {WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


def show(run: Run) -> None:
    """Display a finished or loaded run. Front ends without widgets get the report, and a terminal its text."""
    if not hasattr(get_ipython(), "kernel"):
        console.write(text.render(run) + "\n")
        return
    workshop = Workshop()

    def still(stack: Stack) -> Any:
        return workshop.html(str(markup.render(Stack({"section": stack}, "dlm-section"))))

    above = [still(section(run)) for section in _ABOVE_TABS]
    panes = [still(_pane(view, Scope(run, run.loaders))) for view in VIEWS]
    widget = _assemble(workshop, above, panes, still(notes.node(run)))
    display({**view_of(widget), "text/html": html.render(run), "text/plain": text.render(run)}, raw=True)
