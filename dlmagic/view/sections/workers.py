"""The worker table."""

from __future__ import annotations

from dlmagic import wording
from dlmagic.record.model import Loader, Process, Run, Worker, WorkerStatus
from dlmagic.view import charts, nodes
from dlmagic.view.nodes import Cell, Column, Fold, Row, Stack, Table, Tone, aside, paragraph, stack
from dlmagic.view.safe import loader_name, named_value, one_line
from dlmagic.view.sections.scope import in_trouble, split_workers

_TONES: dict[WorkerStatus, Tone] = {"fetching": "busy", "finished": "good", "stalled": "warn", "detached": "warn"}
_TONES |= {"failed": "bad", "crashed": "bad", "killed": "bad", "exited": "bad"}
_RECENT_RATES = 24
_SETTINGS = {"num_workers", "batch_size", "shuffle", "drop_last", "persistent_workers", "prefetch_factor"}
_SETTINGS |= {"pin_memory", "timeout", "start_method", "sampler"}


def ending(process: Process) -> str:
    """How a process ended, such as "SIGSEGV" or "code 1"."""
    if process.signal or process.exit_code is None:
        return one_line(process.signal or "", 20)
    return f"signal {-process.exit_code}" if process.exit_code < 0 else f"code {process.exit_code}"


def _descriptors(worker: Worker) -> Cell:
    latest = next((gauge.fds for gauge in reversed(worker.history) if gauge.fds is not None), None)
    held = latest if latest is not None else sum(worker.fd_counts.values()) or None
    if held is None or not worker.fd_limit or worker.fd_limit < 0:
        return Cell(wording.count(held))
    limit = f"{worker.fd_limit / 1e6:,.0f}M" if worker.fd_limit >= 1e6 else f"{worker.fd_limit:,}"
    return Cell(f"{held:,} / {limit}", "warn" if held > worker.fd_limit / 2 else "")


def _rate(run: Run, worker: Worker, top: float) -> Cell:
    """The latest rate while the run lasts. Afterwards that is nearly always zero, so it is the recent mean."""
    rates = worker.rates[-_RECENT_RATES:]
    if not rates:
        return Cell()
    value = rates[-1] if run.status == "running" else sum(rates) / len(rates)
    return Cell(wording.rate(value), picture=charts.sparkline(rates, top))


def _row(worker: Worker, rate: Cell) -> Row:
    stalled = f" {wording.duration(worker.stall.seconds)}" if worker.status == "stalled" and worker.stall else ""
    index = "" if worker.last_index is None else one_line(str(worker.last_index), 24)
    memory, failed = wording.size(worker.private_memory), worker.exit_code and in_trouble(worker)
    return {
        Column("Worker", "number"): str(worker.id),
        Column("PID", "number"): "" if worker.pid is None else str(worker.pid),
        Column("Status", "status"): Cell(one_line(worker.status, 20) + stalled, _TONES.get(worker.status, "quiet")),
        Column("Samples", "number", "Fetched, over all epochs"): wording.count(worker.samples),
        Column("Index", "number", "The sample being fetched, or the last one"): index,
        Column("Samples/s", "trend", "The line shows recent rates, on one scale for all workers"): rate,
        Column("CPU", "number", "100% is one core"): wording.percent(worker.cpu_percent, 100),
        Column("Memory", "number", "Private: pages shared with other processes are left out"): memory,
        Column("FDs / limit", "number", "Open file descriptors"): _descriptors(worker),
        Column("Exit", "text", "Exit code or signal"): Cell(ending(worker), "bad" if failed else "quiet"),
    }


def table(run: Run, loader: Loader, workers: list[Worker]) -> Table:
    top = max((rate for worker in loader.workers for rate in worker.rates[-_RECENT_RATES:]), default=0.0)
    whole = nodes.table([_row(worker, _rate(run, worker, top)) for worker in workers], steady=2)
    # Columns that came and went would make a live table jump.
    return whole if run.status == "running" else whole.without_empty_columns()


def _tally(workers: list[Worker]) -> str:
    """Counts by status, such as "62 fetching, 2 stalled (workers 5, 17)"."""
    parts = []
    for group in wording.alike(workers, lambda worker: worker.status):
        named = f" ({wording.workers(worker.id for worker in group)})" if in_trouble(group[0]) else ""
        parts.append(f"{len(group)} {one_line(group[0].status, 20)}{named}")
    return ", ".join(parts)


def _settings(loader: Loader) -> str:
    given = [
        (key, value) for key, value in loader.settings.items() if key in _SETTINGS and (value or key == "num_workers")
    ]
    listed = (f"{key}={value if value is True else named_value(key, value, 60)}" for key, value in given)
    return one_line(", ".join(listed), 400)


def brief(run: Run, loader: Loader, shown: list[Worker], rest: list[Worker]) -> Stack | None:
    """A titled table of `shown`, and a line that counts `rest`."""
    if not shown:
        return None
    others = paragraph(f"The others: {_tally(rest)}") if rest else None
    return stack(paragraph(f"Workers of {loader_name(loader)}"), table(run, loader, shown), others)


def node(run: Run, loader: Loader) -> Stack:
    settings = aside(_settings(loader))
    if not loader.workers:
        in_process = f"No workers: the {run.subject}'s process fetches the samples."
        absent = "No worker has started." if loader.settings.get("num_workers") else in_process
        return Stack({"none": paragraph(absent), "settings": settings})
    shown, rest = split_workers(loader)
    tally = paragraph(_tally(loader.workers)) if rest else None
    if run.status == "running":  # rows that changed places would be hard to follow; the pane scrolls instead
        shown, rest = loader.workers, []
    others = Fold(f"The other {len(rest)} workers", table(run, loader, rest))
    return Stack({"tally": tally, "table": table(run, loader, shown), "rest": others, "settings": settings})
