"""Running out of file descriptors."""

from __future__ import annotations

import errno
from collections import Counter
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases, trends
from dlmagic.record.faults import Error
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Edit, Finding, Loader, Process, Run
from dlmagic.record.state import DescriptorKind

_STRATEGY = 'import torch.multiprocessing\ntorch.multiprocessing.set_sharing_strategy("file_system")'
_RAISE_LIMIT = (
    "import resource\nhard = "
    "resource.getrlimit(resource.RLIMIT_NOFILE)[1]\nresource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))"
)


def _is_exhaustion(error: Error) -> bool:
    """When no descriptor is left to receive a tensor in, all that is raised is "received 0 items of ancdata"."""
    return any(
        each.errno in (errno.EMFILE, errno.ENFILE)
        or "items of ancdata" in each.message
        or "Too many open files" in each.message
        for each in error.chain()
    )


def _peak(process: Process) -> int:
    return max([sum(process.fd_counts.values()), *(gauge.fds or 0 for gauge in process.history)])


def _approaching(process: Process) -> bool:
    points, limit = trends.series(process.history, "fds"), process.fd_limit
    return bool(limit and points and points[-1][1] > limit / 2 and trends.still_growing(points) > max(8, limit / 50))


def _explain(process: Process, loader: Loader | None, who: str, error: Error | None) -> Finding:
    peak, limit = _peak(process), process.fd_limit
    tensors, in_loop = process.fd_counts.get("torch", 0), not hasattr(process, "id")
    finding = Finding("fd-exhaustion", "error" if error else "warning", loader=loader.id if loader else None)
    finding.evidence = {"open": peak, "limit": limit, "by_kind": process.fd_counts}
    finding.title = (
        f"{who} ran out of file descriptors: {peak} open against a limit of {limit}."
        if error
        else f"{who} has {peak} descriptors open against a limit of {limit}, and the count is still growing."
    )
    outcome = f" That ended in {phrases.error(error, 120)}." if error else " A longer run will fail."
    others = max(
        (number for kind, number in process.fd_counts.items() if kind in ("file", "socket", "pipe")), default=0
    )
    ways = (
        f"Or share tensors by name, which needs no descriptors:{fixes.code(_STRATEGY)}Or raise the "
        f"limit:{fixes.code(_RAISE_LIMIT)}"
    )
    if (
        loader
        and loader.workers
        and (tensors > others or not process.fd_counts or (error and others < (limit or 0) / 3))
    ):
        finding.edit = Edit(_STRATEGY)
        if in_loop and (loader.retained_batches > 4 or loader.batches * max(1, loader.batch_tensors) >= tensors > 0):
            finding.where, finding.evidence["retained"] = loader.source.iterated, True
            finding.detail = (
                "Each tensor that comes from a worker holds one descriptor for as long as it, or a view of it, "
                "is alive. "
                f"The cell keeps them: {wording.counted(loader.batches, 'batch', 'batches')} of {loader.name} so "
                f"far.{outcome}"
            )
            clone = "kept.append(copy.deepcopy(batch))  # or tensor.clone() for each tensor"
            sampler = (
                f"DataLoader({fixes.dataset_expression(loader)}, ..., sampler=order)  # order: your list of indices"
            )
            finding.fix = (
                f"Keep a clone, which lives in ordinary memory:{fixes.code(clone)}{ways}"
                "If you collect the batches only to reorder them, give the order to a sampler "
                f"instead:{fixes.code(sampler)}"
            )
        else:
            maker = loader.source.collate_fn or loader.source.fetch
            finding.where = maker.where if maker and maker.user else loader.source.created
            finding.detail = (
                "Each tensor in a batch needs one descriptor on its way from a worker, and the batches of "
                f"{loader.name} hold too many separate tensors.{outcome}"
            )
            finding.detail += " The worker dropped that batch, so the loop waits for ever." * (not in_loop)
            finding.fix = (
                "Join them into a few tensors in collate_fn (torch.cat, with their lengths), or return numpy "
                f"arrays. {ways}"
            )
    else:
        files = [entry for entry in process.fds if entry.kind == "file"]
        owners = Counter((entry.owner.partition("[")[0], entry.holder) for entry in files if entry.owner)
        kinds: list[DescriptorKind] = ["file", "socket", "pipe"]
        kind = max(kinds, key=lambda each: process.fd_counts.get(each, 0))
        finding.detail = f"{process.fd_counts.get(kind, 0)} of them are {kind}s that were opened and not closed"
        finding.detail += f", such as {phrases.file_name(files[-1].target)}" if files and kind == "file" else ""
        finding.detail += f", held by {phrases.held(loader, *owners.most_common(1)[0][0])}" if owners and loader else ""
        finding.detail += f".{outcome}"
        finding.where = loader.source.fetch_line if loader else None
        finding.fix = (
            "Close each one after reading (`with open(...)`; for a lazy image or array, copy the data first), or keep "
            f"only a bounded number open. Or raise the limit:{fixes.code(_RAISE_LIMIT)}"
        )
    finding.fix = finding.fix.rstrip()
    return finding


def exhausted(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident:
        return
    error = incident.failure.lost if incident.failure.lost and not _is_exhaustion(incident.error) else incident.error
    full = [p for p in (*incident.workers, run.process, *loader.workers) if p.fd_limit and _peak(p) >= p.fd_limit - 4]
    if not _is_exhaustion(error) and not (full and incident.phase in ("send", "receive")):
        return
    process = incident.workers[0] if incident.workers else run.process if _is_exhaustion(error) else full[0]
    finding = _explain(process, loader, wording.capital(phrases.workers([getattr(process, "id", None)])), error)
    if incident.phase == "fetch" and incident.where:
        finding.where = incident.where
        finding.detail += f" The open that failed is{phrases.at(incident.where)}."
    yield finding


def growing(run: Run, loader: Loader) -> Iterator[Finding]:
    worker = next((worker for worker in loader.workers if _approaching(worker)), None)
    if worker and not any(exhausted(run, loader)):
        yield _explain(worker, loader, f"Worker {worker.id}", None)


def in_the_loop(run: Run) -> Iterator[Finding]:
    if not run.loaders or any(any(exhausted(run, loader)) for loader in run.loaders):
        return
    error = run.error if run.error and _is_exhaustion(run.error) else None
    if error or _approaching(run.process):
        loader = max(run.loaders, key=lambda each: (each.retained_batches * bool(each.workers), each.batches))
        yield _explain(run.process, loader, "The loop's own process", error)
