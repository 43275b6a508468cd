"""Where the loop's waiting comes from."""

from __future__ import annotations

import statistics
from collections import Counter
from itertools import pairwise

from dlmagic import wording
from dlmagic.diagnose import facts, fixes, phrases, slow_steps
from dlmagic.diagnose.rule import SLOWNESS, loader_rule
from dlmagic.record.faults import Frame
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.timing import Cost

_WAIT_SECONDS = 0.5
_WAIT_SHARE = 0.4
_SHARE_OF_RUN = 0.15
_STARTUP_SHARE = 0.6  # with a margin, since the probe adds a little to each start


def _loop_works(loader: Loader) -> bool:
    pace, idle = loader.pace, loader.pace.wait_seconds + loader.pace.startup_seconds
    return pace.working_steps >= max(1, (loader.batches - 1) / 2) or pace.work_seconds > 0.5 * idle


def _lost_to_others(run: Run, loader: Loader) -> float:
    """Seconds that each fetching process waited for a core, beyond what the run's own processes account for."""
    cost, workers = loader.cost, len(loader.workers)
    own_crowding = max(0.0, (workers + 1) / (run.environment.get("cores") or 1) - 1)
    return max(0.0, cost.queued_seconds - own_crowding * cost.running_seconds) / max(1, workers)


def _lost_in_transfer(loader: Loader, lost_by_each: float) -> float:
    """Handing a batch over wakes threads at both ends, which queue for a core as the fetching does."""
    cost, lost = loader.cost, lost_by_each * len(loader.workers)
    return lost and loader.transfer_seconds * lost / (cost.running_seconds + cost.queued_seconds)


def _waits(run: Run, loader: Loader, lost: float = 0.0, least: float = _WAIT_SECONDS) -> bool:
    """Whether the loop waits for it long enough to matter, in its own loop and in the whole run."""
    pace, place = loader.pace, loader.source.created
    seconds, whole = pace.wait_seconds - lost, run.seconds - run.launch_seconds - run.prompt_seconds - lost
    alike = sum(
        each.pace.wait_seconds for each in run.loaders if each is not loader and place and each.source.created == place
    )
    return seconds > max(least, _WAIT_SHARE * (seconds + pace.work_seconds), _SHARE_OF_RUN * whole - alike)


def _fetching_explains_wait(loader: Loader) -> bool:
    """On a crowded machine even handing a ready batch over takes a while, and that is not the loader's doing."""
    return loader.cost.seconds / max(1, len(loader.workers)) > 0.5 * loader.pace.wait_seconds


def _is_read_in_a_fetch(inner: Loader, outer: Loader) -> bool:
    """Whether the outer loader's time mostly goes into waiting for the inner one."""
    waited = inner.pace.wait_seconds + inner.pace.startup_seconds
    return inner.source.inside == outer.id and waited > outer.cost.seconds / 2


def _typical_seconds(cost: Cost) -> float:
    return statistics.median(cost.per_sample) if cost.per_sample else 0.0


def _hotspot(loader: Loader) -> tuple[Frame | None, str]:
    """The function with the most stack samples, and sentences about the slowest steps and the user's slowest line."""
    cost, steps = loader.cost, slow_steps.breakdown(loader)
    if not cost.hotspots:
        return None, steps
    by_function: Counter[str] = Counter()
    for spot in cost.hotspots:
        by_function[phrases.function(spot.frame)] += spot.hits
    name, hits = by_function.most_common(1)[0]
    spot = next(spot for spot in cost.hotspots if phrases.function(spot.frame) == name)
    share, line = wording.percent(hits, by_function.total()), f"{spot.frame.place}: `{spot.frame.source}`"
    inside = f", mostly inside {spot.inside}" if spot.inside else ""
    if steps:
        return spot.frame, steps + f" Most of the time passes in {name} ({line})." * (
            spot.frame.user and hits > by_function.total() / 2
        )
    return spot.frame, f" {share} of the fetching time is in {name} ({line}){inside}."


def _growth_with_index(cost: Cost) -> tuple[float, float] | None:
    """The seconds that the first and the last samples take, if that rises with the index."""
    means = [seconds / n for seconds, n in zip(cost.band_seconds, cost.band_samples, strict=False) if n >= 2]
    if len(means) < 4 or means[-1] < 2e-4:  # cold caches alone vary a sample's time by tens of microseconds
        return None
    if sum(b > a for a, b in pairwise(means)) < 0.7 * (len(means) - 1):
        return None
    early, late = statistics.mean(means[: len(means) // 2]), statistics.mean(means[len(means) // 2 :])
    return (means[0], means[-1]) if late > 1.8 * early and means[-1] > 3 * means[0] else None


@loader_rule("slow-sample", "loader-bound")
def waiting(run: Run, loader: Loader) -> Finding | None:
    pace, cost = loader.pace, loader.cost
    if not _waits(run, loader) or any(_is_read_in_a_fetch(loader, outer) for outer in run.loaders):
        return None
    share, typical = pace.wait_seconds / (pace.wait_seconds + pace.work_seconds), _typical_seconds(cost)
    waited = f"The loop waited {wording.duration(pace.wait_seconds)} for {loader.name}"
    waited += f", {wording.percent(share, 1)} of its time."
    where, hot = _hotspot(loader)
    evidence = {"wait_seconds": round(pace.wait_seconds, 3), "wait_share": round(share, 3), "sample_seconds": typical}
    outliers = [slow for slow in cost.slowest if slow.seconds > max(0.1, 20 * typical)]
    # A sample that waits for another loader is not itself slow.
    inner = [each for each in run.loaders if _is_read_in_a_fetch(each, loader)]
    if (
        outliers
        and not inner
        and cost.slow_seconds > 0.5 * pace.wait_seconds
        and cost.slow_seconds > 0.25 * cost.seconds
    ):
        finding = Finding("slow-sample", "warning", evidence=evidence, where=where)
        finding.evidence["samples"] = [slow.sample.index for slow in outliers]
        finding.title = f"A few samples hold up the loader: {phrases.samples(loader, [s.sample for s in outliers])}."
        finding.detail = (
            f"The slowest takes {wording.duration(outliers[0].seconds)}, and a typical one "
            f"{wording.duration(typical)}. Batches arrive in order, so all others wait behind it. {waited}{hot}"
        )
        finding.fix = "Shrink or convert those samples once, ahead of training."
        return fixes.suggest_scan(finding, loader, "the slowest")
    fetching = _fetching_explains_wait(loader)
    heavy = (
        loader.batch_bytes > 8 << 20 or loader.batch_tensors > 32 or loader.transfer_seconds > 0.7 * pace.wait_seconds
    )
    lost = _lost_to_others(run, loader)
    if not (fetching or heavy) or not _waits(run, loader, lost + _lost_in_transfer(loader, lost)):
        return None
    finding = Finding("loader-bound", "warning", waited, evidence=evidence, where=where)
    finding.evidence["subject"] = f"{loader.name} at {loader.source.iterated and loader.source.iterated.place}"
    finding.evidence["steps"] = {each.step.label: round(each.share, 3) for each in loader.time_by_step[:8]}
    name = phrases.function(where) if where else "the dataset"
    if inner:
        finding.detail = (
            f"{loader.dataset.type} reads from another loader, of {inner[0].dataset.type}, and waited "
            f"{wording.duration(inner[0].pace.wait_seconds + inner[0].pace.startup_seconds)} for that."
        )
        finding.fix = "Give that loader more workers and `persistent_workers=True`, or make its samples cheaper."
    elif growth := _growth_with_index(cost):
        first, last = map(wording.duration, growth)
        finding.detail = f"The cost grows with the index, from {first} for the first samples to {last} for the last."
        finding.fix = f"{name} starts from the beginning for every sample. Build an index of offsets once, and seek."
    else:
        each = wording.duration((cost.seconds + loader.transfer_seconds) / max(1, loader.timed_samples))
        finding.detail, hot = f"A sample takes {each}.{hot}", ""
        slow_steps.advise(finding, loader)
        if not finding.fix and where and where.user:
            finding.fix = f"Make {name} cheaper: do once in __init__ what it repeats for every sample."
        if not finding.edit:
            fixes.append(
                finding, "Add workers if cores are free." * fetching if loader.workers else "Workers would help."
            )
            fixes.suggest_tune(finding, loader)
    finding.detail += hot
    if not _loop_works(loader):
        finding.severity = "info"
        finding.detail += (
            " The model takes next to no time, so a larger one would hide some of this."
            if loader.use.model_ran or loader.use.is_training
            else " The loop does no work between batches, so this is only the loader's own speed."
        )
    return finding


@loader_rule("worker-startup", explains=["loader-bound", "slow-sample"])
def worker_startup(run: Run, loader: Loader) -> Finding | None:
    # A loader that is made again with a new dataset each epoch is several loaders from one line.
    place, init = loader.source.created, loader.source.worker_init_fn
    alike = [each for each in run.loaders if each is loader or (place and each.source.created == place)]
    starts, whole = sum(each.pace.starts for each in alike), run.seconds - run.launch_seconds - run.prompt_seconds
    first_batch = _typical_seconds(loader.cost) * (loader.settings.get("batch_size") or 1)
    seconds = sum(each.pace.startup_seconds for each in alike) - starts * first_batch
    lost = sum(_lost_to_others(run, each) for each in alike)
    if (
        alike[0] is not loader
        or starts < 3
        or not _loop_works(loader)
        or seconds - lost < _STARTUP_SHARE * (whole - lost)
    ):
        return None
    title = f"Starting workers {starts} times took {wording.duration(seconds)} of the run's {wording.duration(whole)}."
    detail = f"{loader.name} starts new workers for every epoch, at {wording.duration(seconds / starts)} each time"
    detail += f", which includes worker_init_fn ({init.name})." if init else "."
    finding = Finding("worker-startup", "warning", title, detail, where=place or loader.source.iterated)
    finding.evidence = {"starts": starts, "seconds": round(seconds, 3)}
    if len(alike) == 1 and not facts.is_remade(loader):
        return fixes.offer(finding, loader, "Keep the workers between epochs.", persistent_workers="True")
    finding.fix = (
        "Make the loader once, outside the loop, with `persistent_workers=True`. If its indices differ each time, give "
        "it a sampler that you update, or one batch_sampler with them all."
    )
    return finding


@loader_rule("oversubscription", explains=SLOWNESS)
def oversubscription(run: Run, loader: Loader) -> Finding | None:
    cost, workers, cores = loader.cost, len(loader.workers), run.environment.get("cores") or 1
    threads, ready = max(cost.pools.values(), default=1), cost.ready_seconds
    contended = cost.pool_seconds > 0.4 * (cost.seconds - ready) and ready > 0.25 * cost.seconds
    if workers < 2 or threads < 2 or workers * threads <= cores or not contended:
        return None
    # The same contention costs ten times as much in one run as in the next, so a short wait counts too.
    if not _waits(run, loader, least=0) or not _fetching_explains_wait(loader):
        return None
    (where, hot), pools = _hotspot(loader), wording.listed(cost.pools)
    finding = Finding("oversubscription", "warning", where=where)
    finding.evidence = {"pools": cost.pools, "cores": cores, "ready_seconds": round(ready, 3)}
    finding.title = f"{workers} workers each run {threads} {pools} threads, on {wording.counted(cores, 'core')}."
    finding.detail = (
        "torch limits only its own threads in a worker. These compete with the other workers, which spent "
        f"{wording.percent(min(1, ready / cost.seconds), 1)} of their time ready to run and waiting for a core.{hot}"
    )
    body = ["threadpoolctl.threadpool_limits(1)"]
    return fixes.offer_init(
        finding, loader, "Allow each worker one thread, with threadpoolctl in a worker_init_fn.", "one_thread", body
    )
