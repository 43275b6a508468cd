"""Joining what several processes reported about the same inherited descriptor."""

from __future__ import annotations

from dlmagic.record.model import Run, Worker


def keep_evidence(worker: Worker, earlier: list[Worker]) -> None:
    """Use of an inherited descriptor in one epoch still counts when the next epoch's process is shown."""
    for entry in worker.fds:
        for known in (old for other in earlier if other.id == worker.id and other is not worker for old in other.fds):
            if entry.inherited and (known.fd, known.target) == (entry.fd, entry.target):
                entry.moved, entry.used = max(entry.moved, known.moved), known.used or entry.used


def link_shared_descriptors(workers: list[Worker], run: Run) -> None:
    holders: dict[tuple[int, str], list[int]] = {}
    for worker in workers:
        for entry in worker.fds:
            if entry.inherited and worker.pid:
                holders.setdefault((entry.fd, entry.target), []).append(worker.pid)
    for process in (run.process, *workers):
        for entry in process.fds:
            if (entry.inherited or process is run.process) and (pids := holders.get((entry.fd, entry.target))):
                entry.shared_with = [pid for pid in (run.process.pid, *pids) if pid and pid != process.pid][:17]
