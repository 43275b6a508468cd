"""The report as HTML that needs no kernel, script or network."""

from __future__ import annotations

from dlmagic.record.model import Loader, Run
from dlmagic.record.secrets import redaction
from dlmagic.view import markup, safe
from dlmagic.view.nodes import Fold, Piece, Stack
from dlmagic.view.sections import findings, focus, notes, progress, traces, verdict
from dlmagic.view.views import TRACEBACKS, VIEWS, WORKERS, Scope

_MAX_PROCESSES = 200  # gone into by a report that is saved inside a notebook


def render(run: Run, *, raising: bool = False) -> str:
    """A fragment for a notebook. With `raising`, it leaves the run's error to the traceback that follows."""
    return _report(Scope(run, _affordable(run), raising))


def page(run: Run) -> str:
    """A whole page, with every loader."""
    run = redaction.without_secrets(run)
    body = markup.Markup(_report(Scope(run, run.loaders)))
    return str(markup.render(Piece("page.page", title=verdict.verdict(run), body=body, advice=safe.READ_FIRST)))


def _affordable(run: Run) -> list[Loader]:
    processes = 0
    for count, position in enumerate(focus.by_interest(run)):
        processes += 1 + len(run.loaders[position].workers)
        if count and processes > _MAX_PROCESSES:
            return focus.loaders(run, count)[0]
    return run.loaders


def _report(scope: Scope) -> str:
    run = scope.run
    calm = verdict.is_calm(run)
    opened = [] if calm else [WORKERS] if scope.raising else [WORKERS, TRACEBACKS]
    views = Stack({view.title: Fold(view.title, view.build(scope), view in opened) for view in VIEWS}, "dlm-views")
    report = Stack(
        {
            "verdict": verdict.node(run),
            "findings": findings.node(run),
            "stalls": traces.stalls_node(run),
            "progress": progress.node(run),
            "views": Fold("Workers, timeline, data and more", views) if calm else views,
            "notes": notes.node(run),
        },
        markup.ROOT_CLASSES,
    )
    return str(markup.stylesheet("report") + markup.render(report))
