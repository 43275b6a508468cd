"""The dataset in the cell's process beside its copy in each worker."""

from __future__ import annotations

from dlmagic import wording
from dlmagic.record.model import Identity, Loader, Process, Run, Worker
from dlmagic.view.nodes import Cell, Column, Stack, Table, paragraph
from dlmagic.view.safe import one_line

_RELATIONS = {"forked-copy": "copied by fork", "pickled-copy": "copied by pickle", "same-object": "the same object"}
_WORKERS_LISTED = 8
_HANDLES_LISTED = 4
_COLUMNS = [
    Column("Process"),
    Column("PID", "number"),
    Column("Type", "code"),
    Column("Address", "code"),
    Column("Origin"),
    Column("Shared handles", "code", "Descriptors that are one open file in several processes"),
]


def meaning(loader: Loader) -> str:
    copies = [worker.dataset for worker in loader.workers if worker.dataset.relation]
    relations = {copy.relation for copy in copies}
    if not copies:
        return (
            "No worker has reported a copy of the dataset."
            if loader.workers
            else "With no workers there is one dataset, and no copy."
        )
    if relations == {"same-object"}:
        return "The workers are threads, so equal addresses do mean one object: a change made by one is seen by all."
    if "forked-copy" in relations:
        return (
            "Equal addresses do not mean one object: fork gives each worker its own copy at the same address, "
            "so a change made in one is not seen in the others."
        )
    return "Each worker unpickled its own copy, and addresses in different processes are unrelated, even if equal."


def _handles(process: Process, peers: set[int | None]) -> str:
    shared = [fd for fd in process.fds if peers.intersection(fd.shared_with) - {process.pid}]
    names = [f"{one_line(fd.owner, 60)} (fd {fd.fd})" for fd in shared if fd.owner][:_HANDLES_LISTED]
    if others := len(shared) - len(names):
        names.append(f"{others} more" if names else f"{others}, none the dataset's")
    return ", ".join(names)


def _row(who: str, pid: int | None, dataset: Identity, origin: str, handles: str) -> list[Cell]:
    shared = Cell(handles) if handles else Cell("none", "quiet")
    return [Cell(who), Cell(str(pid or "")), Cell(dataset.type), Cell(dataset.address), Cell(origin), shared]


def node(run: Run, loader: Loader) -> Stack:
    peers = {run.process.pid, *(worker.pid for worker in loader.workers)}

    def sameness(worker: Worker) -> object:
        if len(loader.workers) <= _WORKERS_LISTED:
            return worker.id
        return worker.dataset.type, worker.dataset.address, worker.dataset.relation, _handles(worker, peers)

    rows = [_row("cell", run.process.pid, loader.dataset, "the original", _handles(run.process, peers))]
    for group in wording.alike(loader.workers, sameness):
        first, who = group[0], wording.workers(worker.id for worker in group)
        origin = _RELATIONS.get(first.dataset.relation or "", first.dataset.relation or "not reported")
        rows.append(_row(who, first.pid if len(group) == 1 else None, first.dataset, origin, _handles(first, peers)))
    return Stack({"meaning": paragraph(meaning(loader)), "table": Table(_COLUMNS, rows)})
