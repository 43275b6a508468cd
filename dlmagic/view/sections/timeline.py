"""A lane for the loop and one for each worker."""

from __future__ import annotations

import math

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.record.timing import Lane
from dlmagic.view import charts
from dlmagic.view.charts import Stretch
from dlmagic.view.nodes import Cell, Column, Stack, Table, aside
from dlmagic.view.safe import one_line
from dlmagic.view.sections.focus import in_trouble
from dlmagic.view.sections.incidents import STALL_SECONDS

_LEGEND = "Thin: starting. Block: fetching or waiting, paler if only part of the time. Dashed: stalled."


def _stretches(spans: list[list[float]]) -> list[Stretch]:
    sound = (span for span in spans if len(span) >= 2 and all(map(math.isfinite, span)) and span[0] <= span[1])
    return [Stretch(a, b, charts.share(rest[0], b - a) if rest and b > a else 1.0) for a, b, *rest in sound]


def _ongoing(run: Run, seconds: float) -> list[Stretch]:
    """A wait that has not ended is in no span yet."""
    return _stretches([[max(0.0, run.seconds - seconds), run.seconds]]) if seconds > 0 else []


def _lane(lane: Lane, waiting: list[Stretch], stalled: list[Stretch]) -> list[list[Stretch]]:
    until = min((stretch.start for stretch in waiting + stalled), default=math.inf)
    active = [Stretch(s.start, min(s.end, until), s.filled) for s in _stretches(lane.active) if s.start < until]
    return [_stretches(lane.starting), active + waiting, stalled]


def node(run: Run, loader: Loader) -> Stack:
    lanes = [(Cell("loop"), "waiting", _lane(loader.lane, _ongoing(run, loader.waiting), []))]
    for worker in loader.workers:
        stall = worker.stall
        stalled = (
            _ongoing(run, stall.seconds) if stall and stall.phase != "idle" and stall.seconds >= STALL_SECONDS else []
        )
        name = f"worker {worker.id}"
        label = (
            Cell(f"{name}, {one_line(worker.status)}", "warn" if stalled else "bad")
            if in_trouble(worker)
            else Cell(name)
        )
        lanes.append((label, "fetching", _lane(worker.lane, [], stalled)))
    everything = [stretch for *_, kinds in lanes for kind in kinds for stretch in kind]
    if not everything:
        return Stack()
    window = Stretch(min(s.start for s in everything), max(s.end for s in everything))
    rows = []
    for label, verb, (starting, active, stalled) in lanes:
        busy = wording.percent(sum((s.end - s.start) * s.filled for s in active + stalled), window.end - window.start)
        colour = charts.AMBER if verb == "waiting" else charts.BLUE
        picture = charts.lane(window, colour, starting, active, stalled, f"{verb} {busy} of the time")
        startup = wording.duration(sum(s.end - s.start for s in starting)) if starting else ""
        rows.append([label, Cell(picture=picture), Cell(startup), Cell(busy and f"{verb} {busy}")])
    axis = "\t".join(wording.duration((window.end - window.start) * n / 2) for n in range(3))
    origin = f" The axis starts {wording.duration(window.start)} into the run." if window.start >= 1 else ""
    columns = [Column(""), Column(axis, "chart"), Column("Start-up", "number"), Column("Share of time", "number")]
    return Stack({"lanes": Table(columns, rows), "legend": aside(_LEGEND + origin)}, "dlm-timeline")
