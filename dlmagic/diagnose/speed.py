"""Where the loop's waiting comes from."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import Frame
from dlmagic.record.model import Finding, Loader, Run

_WAIT_SECONDS = 0.5
_WAIT_SHARE = 0.4
_STARTUP_SHARE = 0.6  # with a margin, since the probe adds a little to each start


def _loop_works(loader: Loader) -> bool:
    pace = loader.pace
    return pace.working_steps >= max(1, (loader.batches - 1) / 2) or pace.work_seconds > 0.5 * (
        pace.wait_seconds + pace.startup_seconds
    )


def _waits(loader: Loader) -> bool:
    pace = loader.pace
    return pace.wait_seconds > _WAIT_SECONDS and pace.wait_seconds > _WAIT_SHARE * (
        pace.wait_seconds + pace.work_seconds
    )


def _hotspot(loader: Loader) -> tuple[Frame | None, str]:
    """The function with the most stack samples, and a sentence about it."""
    spots = loader.cost.hotspots
    by_function: Counter[str] = Counter()
    for spot in spots:
        by_function[phrases.function(spot.frame)] += spot.hits
    if not by_function:
        return None, ""
    name, hits = by_function.most_common(1)[0]
    spot = next(spot for spot in spots if phrases.function(spot.frame) == name)
    inside = f", mostly inside {spot.inside}" if spot.inside else ""
    return (
        spot.frame,
        f" {hits / by_function.total():.0%} of the fetching time is in {name} ({spot.frame.place}: "
        f"`{spot.frame.source}`){inside}.",
    )


def _growth_with_index(loader: Loader) -> tuple[float, float] | None:
    cost = loader.cost
    means = [
        seconds / count for seconds, count in zip(cost.band_seconds, cost.band_samples, strict=False) if count >= 2
    ]
    half = len(means) // 2
    if len(means) < 4 or sum(b > a for a, b in zip(means, means[1:], strict=False)) < 0.7 * (len(means) - 1):
        return None
    return (
        (means[0], means[-1])
        if statistics.mean(means[half:]) > 1.8 * statistics.mean(means[:half]) and means[-1] > 3 * means[0]
        else None
    )


def waiting(run: Run, loader: Loader) -> Iterator[Finding]:
    if not _waits(loader):
        return
    pace, cost = loader.pace, loader.cost
    share = pace.wait_seconds / (pace.wait_seconds + pace.work_seconds)
    waited = f"The loop waited {wording.duration(pace.wait_seconds)} for {loader.name}, {share:.0%} of its time"
    where, hot = _hotspot(loader)
    typical = statistics.median(cost.per_sample) if cost.per_sample else 0.0
    evidence = {"wait_seconds": round(pace.wait_seconds, 3), "wait_share": round(share, 3), "sample_seconds": typical}
    outliers = [slow for slow in cost.slowest if slow.seconds > max(0.1, 20 * typical)]
    tune = f"%dltune {loader.source.loader or 'loader'} measures which settings help."
    if outliers and cost.slow_seconds > 0.5 * pace.wait_seconds and cost.slow_seconds > 0.25 * cost.seconds:
        slowest = phrases.samples(loader, [slow.sample for slow in outliers])
        yield Finding(
            "slow-sample",
            "warning",
            f"A few samples hold up the loader: {slowest}.",
            f"The slowest takes {wording.duration(outliers[0].seconds)}, and a typical one {wording.duration(typical)}"
            ". Batches "
            f"arrive in order, so all others wait behind it. {waited}.{hot}",
            "Shrink or convert those samples once, ahead of training. "
            f"{fixes.scan_hint(loader).replace('every bad sample', 'the slowest')}",
            {**evidence, "samples": [slow.sample.index for slow in outliers]},
            where=where,
        )
        return
    # On a crowded machine even handing a ready batch over takes a while, and that is not the loader's doing.
    fetching = cost.seconds / max(1, len(loader.workers)) > 0.5 * pace.wait_seconds
    heavy = loader.batch_bytes > 8 << 20 or loader.batch_tensors > 32
    if not fetching and not heavy:
        return
    finding = Finding(
        "loader-bound", "warning" if _loop_works(loader) else "info", f"{waited}.", evidence=evidence, where=where
    )
    function = phrases.function(where) if where else "the dataset"
    if growth := _growth_with_index(loader):
        finding.detail = (
            f"The cost grows with the index, from {wording.duration(growth[0])} for the first samples to "
            f"{wording.duration(growth[1])} for the last.{hot}"
        )
        finding.fix = (
            f"{function} starts from the beginning for every sample. Build an index of offsets once, and seek."
        )
    elif cost.collate_seconds > cost.seconds / 2:
        finding.detail = (
            f"Most of it goes into collating: {wording.duration(cost.collate_seconds / max(1, loader.batches))} a "
            f"batch.{hot}"
        )
        finding.fix = f"Make {function} cheaper, or move its work to the batch on the device. {tune}"
    else:
        finding.detail = f"All samples cost about the same, {wording.duration(typical)} each.{hot}"
        more = "Use workers" if not loader.workers else "Add workers if cores are free"
        cheaper = f"Make {function} cheaper: do once in __init__ what it repeats for every sample. "
        finding.fix = f"{cheaper if where and where.user else ''}{more}; {tune}"
    if finding.severity == "info":
        finding.detail += " The loop does no work between batches, so this is only the loader's own speed."
    yield finding


def worker_startup(run: Run, loader: Loader) -> Iterator[Finding]:
    # A loader that is made again with a new dataset each epoch is several loaders from one line.
    place = loader.source.created
    alike = [each for each in run.loaders if each is loader or (place and each.source.created == place)]
    starts = sum(each.pace.starts for each in alike)
    if alike[0] is not loader or starts < 3 or not _loop_works(loader):
        return
    first_batch = (statistics.median(loader.cost.per_sample) if loader.cost.per_sample else 0) * (
        loader.settings.get("batch_size") or 1
    )
    seconds = sum(each.pace.startup_seconds for each in alike) - starts * first_batch
    whole = run.seconds - run.launch_seconds
    if seconds < _STARTUP_SHARE * whole:
        return
    init = loader.source.worker_init_fn
    finding = Finding(
        "worker-startup",
        "warning",
        where=place or loader.source.iterated,
        evidence={"starts": starts, "seconds": round(seconds, 3)},
    )
    finding.title = (
        f"Starting workers {starts} times took {wording.duration(seconds)} of the run's {wording.duration(whole)}."
    )
    finding.detail = (
        f"{loader.name} starts new workers for every epoch, at {wording.duration(seconds / starts)} each time"
    )
    finding.detail += f", which includes worker_init_fn ({init.name})." if init else "."
    remade = len(alike) > 1 or len({epoch.sampler for epoch in loader.passes}) > 1
    if not remade:
        yield fixes.offer(finding, loader, "Keep the workers between epochs:", persistent_workers="True")
        return
    advice = "Make the loader once, outside the loop, and keep its workers:"
    after = "If its indices differ each time, give it a sampler that you update, or one batch_sampler with them all."
    fixes.offer(finding, loader, advice, after=after, persistent_workers="True")
    finding.edit = None  # the call has to move, and changing it in place would cure nothing
    yield finding


def oversubscription(run: Run, loader: Loader) -> Iterator[Finding]:
    cost, workers, cores = loader.cost, len(loader.workers), run.environment.get("cores") or 1
    threads = max(cost.pools.values(), default=1)
    contended = (
        cost.pool_seconds > 0.4 * (cost.seconds - cost.ready_seconds) and cost.ready_seconds > 0.25 * cost.seconds
    )
    if workers < 2 or threads < 2 or workers * threads <= cores or not contended or not _waits(loader):
        return
    where, hot = _hotspot(loader)
    finding = Finding(
        "oversubscription",
        "warning",
        where=where,
        evidence={"pools": cost.pools, "cores": cores, "ready_seconds": round(cost.ready_seconds, 3)},
    )
    pools = wording.listed(cost.pools)
    finding.title = f"{workers} workers each run {threads} {pools} threads, on {wording.counted(cores, 'core')}."
    finding.detail = (
        f"torch limits only its own threads in a worker. These compete with the other workers, which spent "
        f"{min(1, cost.ready_seconds / cost.seconds):.0%} of their time ready to run and waiting for a core.{hot}"
    )
    yield fixes.offer_init(
        finding,
        loader,
        "Allow each worker one thread:",
        "one_thread",
        ["import threadpoolctl", "threadpoolctl.threadpool_limits(1)"],
    )
