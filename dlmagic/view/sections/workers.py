"""The worker table."""

from __future__ import annotations

from dlmagic import wording
from dlmagic.record.model import Loader, Process, Run, Worker
from dlmagic.view import charts
from dlmagic.view.nodes import Cell, Column, Fold, Stack, Table, aside, paragraph
from dlmagic.view.safe import named_value, one_line
from dlmagic.view.sections import focus

_TONES = {"fetching": "busy", "finished": "good", "stalled": "warn", "detached": "warn"}
_TONES |= dict.fromkeys(("failed", "crashed", "killed", "exited"), "bad")
_RECENT_RATES = 24
_SETTINGS = {"num_workers", "batch_size", "shuffle", "drop_last", "persistent_workers", "prefetch_factor"}
_SETTINGS |= {"pin_memory", "timeout", "start_method", "sampler"}
_COLUMNS = [
    Column("Worker", "number"),
    Column("PID", "number"),
    Column("Status", "status"),
    Column("Samples", "number", "Fetched, over all epochs"),
    Column("Index", "number", "The sample being fetched, or the last one"),
    Column("Samples/s", "trend", "The line shows recent rates, on one scale for all workers"),
    Column("CPU", "number", "100% is one core"),
    Column("Memory", "number", "Private: pages shared with other processes are left out"),
    Column("FDs / limit", "number", "Open file descriptors"),
    Column("Exit", "text", "Exit code or signal"),
]


def ending(process: Process) -> str:
    if process.signal:
        return one_line(process.signal, 20)
    if process.exit_code is None:
        return ""
    return f"signal {-process.exit_code}" if process.exit_code < 0 else f"code {process.exit_code}"


def open_descriptors(process: Process) -> int | None:
    latest = next((gauge.fds for gauge in reversed(process.history) if gauge.fds is not None), None)
    return latest if latest is not None else sum(process.fd_counts.values()) or None


def _descriptors(worker: Worker) -> Cell:
    held = open_descriptors(worker)
    if held is None or not worker.fd_limit or worker.fd_limit < 0:
        return Cell(wording.count(held))
    limit = f"{worker.fd_limit / 1e6:,.0f}M" if worker.fd_limit >= 1e6 else f"{worker.fd_limit:,}"
    return Cell(f"{held:,} / {limit}", "warn" if held > worker.fd_limit / 2 else "")


def _status(worker: Worker) -> Cell:
    lasted = f" {wording.duration(worker.stall.seconds)}" if worker.status == "stalled" and worker.stall else ""
    return Cell(one_line(worker.status, 20) + lasted, _TONES.get(worker.status, "quiet"))


def _rate(run: Run, worker: Worker, top: float) -> Cell:
    """The latest rate while the run lasts; afterwards that is nearly always zero, so the recent mean."""
    rates = worker.rates[-_RECENT_RATES:]
    if not rates:
        return Cell()
    value = rates[-1] if run.status == "running" else sum(rates) / len(rates)
    return Cell(wording.rate(value), picture=charts.sparkline(rates, top))


def table(run: Run, loader: Loader, workers: list[Worker]) -> Table:
    top = max((rate for worker in loader.workers for rate in worker.rates[-_RECENT_RATES:]), default=0.0)
    rows = [
        [
            Cell(str(worker.id)),
            Cell("" if worker.pid is None else str(worker.pid)),
            _status(worker),
            Cell(wording.count(worker.samples)),
            Cell("" if worker.last_index is None else one_line(str(worker.last_index), 24)),
            _rate(run, worker, top),
            Cell(wording.percent(worker.cpu_percent, 100)),
            Cell(wording.size(worker.private_memory)),
            _descriptors(worker),
            Cell(ending(worker), "bad" if worker.exit_code and focus.in_trouble(worker) else "quiet"),
        ]
        for worker in workers
    ]
    whole = Table(_COLUMNS, rows, steady=2)
    # Columns that came and went would make a live table jump.
    return whole if run.status == "running" else whole.without_empty_columns()


def tally(workers: list[Worker]) -> str:
    """Such as "62 fetching, 2 stalled (workers 5, 17)"."""
    parts = []
    for group in wording.alike(workers, lambda worker: worker.status):
        named = f" ({wording.workers(worker.id for worker in group)})" if focus.in_trouble(group[0]) else ""
        parts.append(f"{len(group)} {one_line(group[0].status, 20)}{named}")
    return ", ".join(parts)


def settings(loader: Loader) -> str:
    given = [
        (key, value) for key, value in loader.settings.items() if key in _SETTINGS and (value or key == "num_workers")
    ]
    listed = (f"{key}={value if value is True else named_value(key, value, 60)}" for key, value in given)
    return one_line(", ".join(listed), 400)


def node(run: Run, loader: Loader) -> Stack:
    if not loader.workers:
        absent = (
            "No worker has started."
            if loader.settings.get("num_workers")
            else f"No workers: the {run.subject}'s process fetches the samples."
        )
        return Stack({"none": paragraph(absent), "settings": aside(settings(loader))})
    shown, rest = focus.workers(loader)
    many = bool(rest)
    if run.status == "running":  # rows that changed places would be hard to follow; the pane scrolls instead
        shown, rest = loader.workers, []
    return Stack(
        {
            "tally": paragraph(tally(loader.workers)) if many else None,
            "table": table(run, loader, shown),
            "rest": Fold(f"The other {len(rest)} workers", table(run, loader, rest)) if rest else None,
            "settings": aside(settings(loader)),
        }
    )
