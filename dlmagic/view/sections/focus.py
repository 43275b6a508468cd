"""Which loaders and workers come first when there are too many to show."""

from __future__ import annotations

from dlmagic.record.model import Loader, Run, Worker

_TROUBLE = ("stalled", "failed", "crashed", "killed", "exited")


def in_trouble(worker: Worker) -> bool:
    return worker.status in _TROUBLE


def is_suspect(run: Run, loader: Loader) -> bool:
    named = any(finding.loader == loader.id for finding in run.problems)
    return named or loader.fatal or any(map(in_trouble, loader.workers))


def by_interest(run: Run) -> list[int]:
    """Positions in `run.loaders`: suspects, then the one being waited for, then the most recently used."""

    def interest(position: int) -> tuple[bool, bool, float, int]:
        loader = run.loaders[position]
        return is_suspect(run, loader), loader.waiting > 0, loader.pace.last, position

    return sorted(range(len(run.loaders)), key=interest, reverse=True)


def loaders(run: Run, limit: int) -> tuple[list[Loader], list[Loader]]:
    """Up to `limit` loaders to show and the rest, each in order of first use."""
    chosen = set(by_interest(run)[:limit])
    return (
        [loader for n, loader in enumerate(run.loaders) if n in chosen],
        [loader for n, loader in enumerate(run.loaders) if n not in chosen],
    )


def workers(loader: Loader, limit: int = 8) -> tuple[list[Worker], list[Worker]]:
    """The same for workers. A few more than `limit` are not worth hiding."""
    if len(loader.workers) <= 2 * limit:
        return loader.workers, []
    chosen = set(sorted(range(len(loader.workers)), key=lambda n: not in_trouble(loader.workers[n]))[:limit])
    return (
        [worker for n, worker in enumerate(loader.workers) if n in chosen],
        [worker for n, worker in enumerate(loader.workers) if n not in chosen],
    )
