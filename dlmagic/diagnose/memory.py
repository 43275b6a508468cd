"""Memory that runs out, or grows until it would."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator

from dlmagic.diagnose import fixes, trends, words
from dlmagic.diagnose.incidents import incident_of
from dlmagic.record.faults import Error
from dlmagic.record.model import Finding, Loader, Process, Run
from dlmagic.record.state import Change

GROWTH = 60 << 20  # "about 64 MB": the first batch's share is not counted
_SHARING = ("_new_shared", "_share_fd_cpu_", "_share_filename_cpu_", "reduce_storage", "share_memory_")


def _growers(loader: Loader) -> list[Change]:
    changes = [change for epoch in loader.passes for share in epoch.shares for change in share.changes]
    return sorted(
        (c for c in changes if c.kind in ("mapping", "sequence") and c.sizes[-1][1] > c.sizes[0][1]),
        key=lambda c: (-c.bytes, -c.sizes[-1][1]),
    )


def _blame(loader: Loader) -> tuple[str, str]:
    """A sentence on what grew, and the fix for it."""
    grower = next(iter(_growers(loader)), None)
    if not grower:
        return (
            "No container that the dataset reaches grew with it, so it is held by native code or a library's cache.",
            ("Look for objects that are opened and not closed, such as figures, decoders and sessions."),
        )
    name, entries = words.held(loader, grower.path, grower.holder), words.count(grower.sizes[-1][1], "entry", "entries")
    weight = f", about {words.size(grower.bytes)} more" if grower.bytes > 1 << 20 else ""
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


def _is_allocation_failure(error: Error) -> bool:
    return any(
        each.is_a("MemoryError")
        or each.errno == errno.ENOMEM
        or re.search("can't allocate memory|bad_alloc", each.message)
        for each in error.chain()
    )


def _growth(process: Process) -> float:
    points = trends.series(process.history, "memory")
    return points[-1][1] - points[0][1] if points else 0


def out_of_memory(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    killed = [w for w in loader.workers if w.signal == "SIGKILL" and w.status == "killed"]
    killed = [
        w
        for w in killed
        if run.environment.get("oom_kills")
        or _growth(w) > GROWTH
        and trends.still_growing(trends.series(w.history, "memory"))
    ]
    if incident and _is_allocation_failure(incident.error):
        process: Process = incident.workers[0] if incident.workers else run.process
        sample = f" for {words.sample(loader, incident.failure.sample)}" if incident.failure.sample else ""
        finding = Finding("out-of-memory", evidence=incident.evidence(), where=incident.where)
        finding.title = (
            f"{words.sentence(words.workers(incident.ids))} ran out of memory{words.at(incident.where)}{sample}."
        )
        finding.detail = f"{words.error(incident.root)}.{words.calls(incident.frames)}"
    elif killed:
        process, certain = killed[0], run.environment.get("oom_kills")
        finding = Finding("out-of-memory", evidence={"workers": [w.id for w in killed], "signal": "SIGKILL"})
        finding.title = (
            f"Worker {killed[0].id} was killed by SIGKILL, {'' if certain else 'most likely '}for using too "
            "much memory."
        )
        finding.detail = (
            "The system counted a kill for memory." if certain else "That is how memory limits are enforced."
        )
    else:
        return
    finding.evidence["growth"] = growth = _growth(process)
    if growth > GROWTH / 2:
        cause, finding.fix = _blame(loader)
        finding.detail += f" Its memory had grown by {words.size(growth)}. {cause}"
    else:
        finding.detail += " Its memory had not been growing, so one sample or batch needs more than there is."
        finding.fix = (
            "Read only the part of the sample that you need, or lower batch_size, num_workers and prefetch_factor."
        )
    yield finding


def shared_memory_exhausted(run: Run, loader: Loader) -> Iterator[Finding]:
    incident, environment = incident_of(run, loader), run.environment
    free, total = environment.get("shm_free"), environment.get("shm_bytes")
    refused = incident and incident.workers and any(f.function.endswith(_SHARING) for f in incident.root.frames[-2:])
    nearly_full = free is not None and total and free < max(2 * loader.batch_bytes, total / 10)
    faulted = [
        w for w in loader.workers if w.signal == "SIGBUS" and not w.shrunk_maps and (nearly_full or w.phase != "fetch")
    ]
    if not refused and not faulted:
        return
    symptom = words.error(incident.root, 200) if incident and refused else "a bus error (SIGBUS)"
    batch_size, workers = loader.settings.get("batch_size") or 1, len(loader.workers)
    in_flight = workers * (loader.settings.get("prefetch_factor") or 2)
    finding = Finding("shm-exhaustion", where=loader.source.created, evidence={"shm_bytes": total, "shm_free": free})
    finding.title = f"A worker could not get shared memory for a batch of {loader.name}."
    finding.detail = (
        f"Workers hand batches over through shared memory (/dev/shm), up to {in_flight} of them at a time, and that "
        f"failed with {symptom}."
        + (f" /dev/shm has {words.size(total)}, of which {words.size(free or 0)} was free." if total else "")
    )
    if not nearly_full:
        finding.detail += " A limit on file size (`ulimit -f`) or on the container applies to it too."
    if loader.retained_batches > in_flight:
        finding.detail += (
            f" The {run.subject} keeps about {loader.retained_batches} earlier batches there: keep a .clone() instead."
        )
    after = "Or give it more room, as with `docker run --shm-size=8g`, or send uint8 and convert in the loop."
    smaller = {"batch_size": str(max(1, batch_size // 4))} if loader.settings.get("batch_size") else {}
    yield fixes.offer(finding, loader, "Put less in flight:", "", None, after, prefetch_factor="1", **smaller)


def retained_batches(run: Run, loader: Loader) -> Iterator[Finding]:
    kept = loader.retained_batches * loader.batch_bytes
    if not loader.workers and _growth(run.process) < kept / 4:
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
        f"{words.size(kept)} in all.",
        f"Each has {words.size(loader.batch_bytes)}, and the total grows with every batch. A list of batches "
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
    cause, fix = _blame(loader)
    fetch = loader.source.fetch
    title = f"{who} grew steadily, by {words.size(growth)} over {work}."
    where = fetch.where if fetch and fetch.user else None
    return Finding("memory-leak", "warning", title, cause, fix, {"growth": growth}, where=where, loader=loader.id)


def leak(run: Run, loader: Loader) -> Iterator[Finding]:
    leaking = [(worker, growth) for worker in loader.workers if (growth := _leaks(worker, loader))]
    if leaking:
        who = f"The memory of {words.workers(worker.id for worker, _ in leaking)}"
        yield _leak(loader, who, leaking[0][1], words.count(leaking[0][0].history[-1].done, "sample"))


def in_the_loop(run: Run) -> Iterator[Finding]:
    if not run.loaders:
        return
    loader = max(run.loaders, key=lambda each: (not each.workers and bool(_growers(each)), each.batches))
    if (growth := _leaks(run.process, loader)) and not any(any(retained_batches(run, each)) for each in run.loaders):
        work = words.count(run.process.history[-1].done, "batch", "batches")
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
        f"Reading {words.held(loader, largest.path, largest.holder)} copies it into every worker: "
        f"{words.size(most)} each so far.",
        f"It is {words.a(largest.type)} of {words.count(largest.count, 'Python object')}, about "
        f"{words.size(largest.bytes)}. Workers "
        "share its pages until they write to them, and merely reading an object writes its reference count. It looks "
        f"like a leak, and ends at one whole copy for each of the {len(loader.workers)} workers.",
        f'Store {attribute} in arrays that hold no Python objects: a numpy array for each field, with dtype "S" '
        "for text, "
        "or an Arrow table.",
        {"workers": sorted(copied), "copied": most, "owner": largest.path},
        where=loader.source.fetch.where if loader.source.fetch else None,
    )
