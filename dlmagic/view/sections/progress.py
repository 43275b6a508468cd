"""How far each loader has come, and how fast."""

from __future__ import annotations

from dlmagic import wording
from dlmagic.record.model import Loader, Run
from dlmagic.view import charts, safe
from dlmagic.view.nodes import Cell, Column, Fold, Stack, Table
from dlmagic.view.sections import focus

LOADERS_SHOWN = 4
_NOTICEABLE_WAIT = 2.0
_COLUMNS = [
    Column("Loader", "code"),
    Column("Epoch", "number"),
    Column("Batches", "meter", "Delivered in this epoch"),
    Column("Samples/s", "number", "Over the whole loop, start-up and the loop's own work included"),
    Column("Loop waited", "number", "Share of the loop's time spent waiting for a batch, start-up aside"),
    Column("Time left", "number", "In this epoch"),
]


def batches(loader: Loader) -> str:
    total = "" if loader.epoch_length is None else f" of {loader.epoch_length:,}"
    return f"{loader.epoch_batches:,}{total}"


def speed(loader: Loader) -> str:
    pace = loader.pace
    seconds = pace.startup_seconds + pace.wait_seconds + pace.work_seconds + loader.waiting
    return wording.rate(loader.samples / seconds) if seconds > 0 else ""


def waited(loader: Loader) -> str:
    waiting = loader.pace.wait_seconds + (loader.waiting if loader.epoch_batches else 0)
    return wording.percent(waiting, waiting + loader.pace.work_seconds)


def time_left(run: Run, loader: Loader) -> Cell:
    if run.status != "running":
        return Cell()
    if loader.waiting >= _NOTICEABLE_WAIT:
        return Cell(f"waiting {wording.duration(loader.waiting)}", "warn")
    if loader.passes and loader.passes[-1].end != "open":
        return Cell("failed" if loader.passes[-1].end == "failed" else "done", "quiet")
    if not loader.epoch_length or loader.batches <= 1:
        return Cell("unknown", "quiet")
    each = (loader.pace.wait_seconds + loader.pace.work_seconds) / (loader.batches - 1)
    return Cell(wording.duration(each * max(0, loader.epoch_length - loader.epoch_batches)))


def table(run: Run, loaders: list[Loader]) -> Table:
    rows = [
        [
            Cell(safe.loader_name(loader)),
            Cell(wording.count(loader.epochs)),
            Cell(
                batches(loader),
                picture=charts.bar(loader.epoch_batches, total) if (total := loader.epoch_length) else None,
            ),
            Cell(speed(loader)),
            Cell(waited(loader)),
            time_left(run, loader),
        ]
        for loader in loaders
    ]
    whole = Table(_COLUMNS, rows, steady=1)
    return whole if run.status == "running" else whole.without_empty_columns()


def node(run: Run) -> Stack:
    shown, rest = focus.loaders(run, LOADERS_SHOWN)
    return Stack(
        {
            "shown": table(run, shown) if shown else None,
            "rest": Fold("Other loaders", table(run, rest)) if rest else None,
        },
        "dlm-progress",
    )
