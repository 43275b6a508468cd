"""Open files and sockets: the user's listed, all of them counted, and the count over time."""

from __future__ import annotations

from collections.abc import Iterable

from dlmagic import wording
from dlmagic.record.model import Loader, Process, Run, Worker
from dlmagic.record.state import Descriptor
from dlmagic.view import charts
from dlmagic.view.nodes import Cell, Column, Piece, Stack, Table, aside
from dlmagic.view.safe import one_line

_MAX_ROWS = 40
_LIVE_TARGET = 23
_LIMIT_IN_SIGHT = 8  # times the highest count; any higher and the lines would lie flat on the axis
_KINDS = {"file": "Files", "socket": "Sockets", "pipe": "Pipes", "device": "Devices"}
_KINDS |= {"torch": "torch", "jupyter": "Jupyter", "dlmagic": "dlmagic", "standard": "Standard"}
_COLUMNS = [
    Column("FD", "number"),
    Column("Kind"),
    Column("Target", "code"),
    Column("Owner", "code", "The attribute that holds it"),
    Column("Open in"),
    Column("Shared", hint="Whether it is one open file, with one position, in several processes"),
    Column("Position", "number"),
]


def _who(processes: Iterable[Process]) -> str:
    processes = list(processes)
    ids = [process.id for process in processes if isinstance(process, Worker)]
    return ", ".join(["cell"] * (len(ids) < len(processes)) + [wording.workers(ids)] * bool(ids))


def _sharing(holders: list[tuple[Process, Descriptor]], processes: list[Process]) -> Cell:
    pids = {pid for _, fd in holders for pid in fd.shared_with}
    if not pids:
        return Cell("no", "quiet")
    others = pids - {process.pid for process, _ in holders}
    known = _who(process for process in processes if process.pid in others)
    strangers = others - {process.pid for process in processes}
    also = ", ".join(filter(None, [known, wording.counted(len(strangers), "other") if strangers else ""]))
    return Cell(f"yes, also with {also}" if also else "yes")


def _target(fd: Descriptor, live: bool) -> str:
    """A live table cannot wrap its lines, and the end of a path says the most."""
    target = one_line(fd.target)
    return f"...{target[-_LIVE_TARGET:]}" if live and len(target) > _LIVE_TARGET + 3 else target


def _listing(processes: list[Process], live: bool) -> tuple[Table, int]:
    held = [(process, fd) for process in processes for fd in process.fds]
    groups = wording.alike(held, lambda pair: (pair[1].fd, pair[1].kind, pair[1].target, bool(pair[1].shared_with)))
    groups.sort(key=lambda group: not any(fd.owner for _, fd in group))
    rows = []
    for group in groups[:_MAX_ROWS]:
        first = next((fd for _, fd in group if fd.owner), group[0][1])
        positions = sorted({fd.position for _, fd in group if fd.position is not None})
        if first.shared_with:  # there is only one, seen at different moments
            positions = positions[-1:]
        rows.append(
            [
                Cell(str(first.fd)),
                Cell(one_line(first.kind, 20)),
                Cell(_target(first, live)),
                Cell(one_line(first.owner or "")),
                Cell(_who(process for process, _ in group)),
                _sharing(group, processes),
                Cell(" to ".join(map(wording.count, positions[:1] + positions[1:][-1:]))),
            ]
        )
    return Table(_COLUMNS, rows, steady=6), len(groups) - len(rows)


def _counts(processes: list[Process]) -> Table | None:
    counted = [process for process in processes if process.fd_counts]
    seen = {kind for process in counted for kind, number in process.fd_counts.items() if number}
    kinds = [kind for kind in _KINDS if kind in seen] + sorted(seen - set(_KINDS))
    rows = []
    for group in wording.alike(counted, lambda process: (process.fd_limit, *sorted(process.fd_counts.items()))):
        counts = group[0].fd_counts
        numbers = [*(counts.get(kind, 0) for kind in kinds), sum(counts.values()), group[0].fd_limit]
        rows.append([Cell(_who(group)), *(Cell(wording.count(number)) for number in numbers)])
    titles = [*(_KINDS.get(kind, kind) for kind in kinds), "Total", "Limit"]
    return Table([Column("Count in"), *(Column(title, "number") for title in titles)], rows) if rows else None


def _plot(processes: list[Process]) -> Piece | None:
    lines = [[(g.time, float(g.fds)) for g in process.history if g.fds is not None] for process in processes]
    if not any(len(line) > 1 for line in lines):
        return None
    times, counts = zip(*(point for line in lines for point in line), strict=True)
    window, peak = charts.Stretch(min(times), max(times)), max(counts)
    limit = min((process.fd_limit for process in processes if process.fd_limit and process.fd_limit > 0), default=None)
    in_sight = limit if limit and limit <= _LIMIT_IN_SIGHT * peak else None
    top = max(peak, in_sight or 1.25 * peak)
    summary = f"Peak {peak:,.0f}" + (f" of a limit of {limit:,}" if limit else "")
    return Piece(
        "charts.plot",
        picture=charts.plot(lines[0], lines[1:], window, top, in_sight, f"Descriptors over time. {summary}."),
        top=f"{top:,.0f}",
        start=wording.duration(window.start),
        end=wording.duration(window.end),
        legend=f"{summary}. Thick line: the cell. Thin: workers." + (" Dashed: the limit." if in_sight else ""),
    )


def node(run: Run, loader: Loader) -> Stack:
    processes: list[Process] = [run.process, *loader.workers]
    listing, unlisted = _listing(processes, live=run.status == "running")
    return Stack(
        {
            "listing": listing if listing.rows else aside("No file, socket or pipe of yours was seen open."),
            "unlisted": aside(f"And {unlisted:,} more.") if unlisted else None,
            "counts": _counts(processes),
            "plot": _plot(processes),
        }
    )
