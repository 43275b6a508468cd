"""Memory that keeps growing, and why."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases, trends
from dlmagic.record.model import Finding, Loader, Process, Run
from dlmagic.record.state import Change

GROWTH = 60 << 20  # "about 64 MB": the first batch's share is not counted


def _growers(loader: Loader) -> list[Change]:
    changes = [change for epoch in loader.passes for share in epoch.shares for change in share.changes]
    return sorted(
        (c for c in changes if c.kind in ("mapping", "sequence") and c.sizes[-1][1] > c.sizes[0][1]),
        key=lambda c: (-c.bytes, -c.sizes[-1][1]),
    )


def blame(loader: Loader) -> tuple[str, str]:
    """A sentence on what grew, and the fix for it."""
    grower = next(iter(_growers(loader)), None)
    if not grower:
        return (
            "No container that the dataset reaches grew with it, so it is held by native code or a library's cache.",
            ("Look for objects that are opened and not closed, such as figures, decoders and sessions."),
        )
    name, entries = (
        phrases.held(loader, grower.path, grower.holder),
        wording.counted(grower.sizes[-1][1], "entry", "entries"),
    )
    weight = f", about {wording.size(grower.bytes)} more" if grower.bytes > 1 << 20 else ""
    attribute = grower.path.rpartition(".")[2]
    bound = (
        f"{attribute} = collections.deque(maxlen=100)"
        if grower.kind == "sequence"
        else "@functools.lru_cache(maxsize=100)  # on the function that loads"
    )
    return (
        f"{name} grew to {entries}{weight}.",
        f"Stop keeping everything in {attribute}, or bound it:{fixes.code(bound)}".rstrip(),
    )


def total_growth(process: Process) -> float:
    points = trends.series(process.history, "memory")
    return points[-1][1] - points[0][1] if points else 0


def retained_batches(run: Run, loader: Loader) -> Iterator[Finding]:
    kept = loader.retained_batches * loader.batch_bytes
    if not loader.workers and total_growth(run.process) < kept / 4:
        return  # the dataset hands out batches that it has stored all along
    if (
        kept < GROWTH
        or loader.retained_batches < 4
        or not trends.still_growing(trends.series(run.process.history, "retained"))
    ):
        return
    yield Finding(
        "retained-batches",
        "warning",
        f"The {run.subject} keeps the batches of {loader.name}: about {loader.retained_batches} are alive, "
        f"{wording.size(kept)} in all.",
        f"Each has {wording.size(loader.batch_bytes)}, and the total grows with every batch. A list of batches "
        "does that, "
        "and so do itertools.cycle(loader), a slice or view of a batch, and a loss that is summed without .item().",
        "Keep only what you need, as a .clone() or .item(). To go round a loader for ever, which also shuffles again:"
        + fixes.code("def forever(loader):\n    while True:\n        yield from loader").rstrip(),
        {"batches": loader.retained_batches, "bytes": kept},
        where=loader.source.iterated,
    )


def _leaks(process: Process, loader: Loader) -> float:
    points = trends.series(process.history, "memory")
    growth = trends.steady_growth(points) if points and points[-1][1] - points[0][1] > GROWTH / 2 else 0
    if growth <= GROWTH:
        return 0
    growers = _growers(loader)
    bounded = growers and (growers[0].bounded or not trends.still_growing([(x, y) for x, y in growers[0].sizes]))
    return 0 if bounded and (growers[0].bytes > growth / 4 or not growers[0].bytes) else growth


def _leak(loader: Loader, who: str, growth: float, work: str) -> Finding:
    cause, fix = blame(loader)
    title = f"{who} grew steadily, by {wording.size(growth)} over {work}."
    where = loader.source.fetch_line
    return Finding("memory-leak", "warning", title, cause, fix, {"growth": growth}, where=where, loader=loader.id)


def leak(run: Run, loader: Loader) -> Iterator[Finding]:
    leaking = [(worker, growth) for worker in loader.workers if (growth := _leaks(worker, loader))]
    if leaking:
        who = f"The memory of {phrases.workers(worker.id for worker, _ in leaking)}"
        yield _leak(loader, who, leaking[0][1], wording.counted(leaking[0][0].history[-1].done, "sample"))


def in_the_loop(run: Run) -> Iterator[Finding]:
    if not run.loaders:
        return
    loader = max(run.loaders, key=lambda each: (not each.workers and bool(_growers(each)), each.batches))
    if (growth := _leaks(run.process, loader)) and not any(any(retained_batches(run, each)) for each in run.loaders):
        work = wording.counted(run.process.history[-1].done, "batch", "batches")
        finding = _leak(loader, "The memory of the loop's own process", growth, work)
        if loader.workers or not _growers(loader):
            finding.where = loader.source.iterated
            finding.detail = (
                "The batches themselves are freed, so the loop keeps something made from them: outputs, copies, or "
                "losses with their graphs."
            )
            finding.fix = (
                "Keep loss.item() and not the loss, .detach() what you store, and write large results to disk "
                "as you go."
            )
        yield finding


def copy_on_write(run: Run, loader: Loader) -> Iterator[Finding]:
    containers = sorted((holding for holding in loader.holdings if holding.kind == "objects"), key=lambda h: -h.bytes)
    copied = {worker.id: max((gauge.copied or 0 for gauge in worker.history), default=0) for worker in loader.workers}
    # A collection of garbage copies pages too, so no more than the containers' own size is put down to them.
    copied = {
        number: size for number, size in copied.items() if min(size, 1.5 * sum(h.bytes for h in containers)) > GROWTH
    }
    if not copied:
        return
    largest, most = containers[0], max(copied.values())
    attribute = largest.path.rpartition(".")[2]
    yield Finding(
        "copy-on-write",
        "warning",
        f"Reading {phrases.held(loader, largest.path, largest.holder)} copies it into every worker: "
        f"{wording.size(most)} each so far.",
        f"It is {wording.a(largest.type)} of {wording.counted(largest.count, 'Python object')}, about "
        f"{wording.size(largest.bytes)}. Workers "
        "share its pages until they write to them, and merely reading an object writes its reference count. It looks "
        f"like a leak, and ends at one whole copy for each of the {len(loader.workers)} workers.",
        f'Store {attribute} in arrays that hold no Python objects: a numpy array for each field, with dtype "S" '
        "for text, "
        "or an Arrow table.",
        {"workers": sorted(copied), "copied": most, "owner": largest.path},
        where=loader.source.fetch.where if loader.source.fetch else None,
    )
