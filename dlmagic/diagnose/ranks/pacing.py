"""Ranks that do not keep step: with more or fewer batches than the rest, or slower."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose.ranks.world import Job, Peers, epochs, first
from dlmagic.record.model import Epoch, Finding, Loader

_NOTICEABLE_SECONDS = 0.5
_TIMES_SLOWER = 3
_SHARE_OF_THE_LOOP = 0.25
_COUNTS_LISTED = 4


def _whole_count(loader: Loader, epoch: Epoch) -> int | None:
    if epoch.end == "exhausted":
        return epoch.batches
    return loader.epoch_length if epoch.end == "cut" and not loader.stream else None


def uneven_batches(job: Job, peers: Peers) -> Iterator[Finding]:
    for number in sorted({epoch.number for loader in peers.values() for epoch in loader.passes}):
        passes = epochs(peers, number)
        whole = {rank: n for rank, epoch in passes.items() if (n := _whole_count(peers[rank], epoch)) is not None}
        fewest = min(whole.values(), default=None)
        # A rank that is held up in a collective never ends its epoch, but has gone past where another one ended.
        beyond = {
            rank: epoch.batches
            for rank, epoch in passes.items()
            if rank not in whole and fewest is not None and epoch.batches > fewest
        }
        if beyond or len(set(whole.values())) > 1:
            yield _uneven(job, peers, passes, number, whole, beyond)
            return


def _uneven(
    job: Job, peers: Peers, passes: dict[int, Epoch], number: int, whole: dict[int, int], beyond: dict[int, int]
) -> Finding:
    loader, counts = first(peers), {**whole, **beyond}
    groups: dict[tuple[int, bool], list[int]] = {}
    for rank, count in counts.items():
        groups.setdefault((count, rank in beyond), []).append(rank)
    told = [
        f"{'at least ' * unfinished}{count:,} on {wording.ranks(ranks)}"
        for (count, unfinished), ranks in sorted(groups.items())
    ]
    if len(told) > _COUNTS_LISTED:
        told = [*told[: _COUNTS_LISTED - 1], f"up to {told[-1]}"]
    stuck = [rank for rank in beyond if job.runs[rank].status != "ok"]
    finding = Finding("uneven-batches", "error" if stuck else "warning", where=loader.source.iterated)
    finding.title = f"The ranks get unequal numbers of batches from {loader.name} in epoch {number}: {'; '.join(told)}."
    finding.evidence = {
        "ranks": [min(counts, key=lambda rank: counts[rank]), max(counts, key=lambda rank: counts[rank])],
        "epoch": number,
        "fewest": min(counts.values()),
        "most": max(counts.values()),
    }
    finding.detail = (
        "A collective in each step, such as DistributedDataParallel's backward pass, needs every rank. Those with more "
        "batches wait in it for one that has left the loop, until the job hangs or fails."
    )
    finding.detail += f" {wording.capital(wording.ranks(stuck))} never finished that epoch." if stuck else ""
    finding.fix = (
        "Give every rank as many samples: DistributedSampler pads its shares, and a stream can be cut to one length "
        "with itertools.islice. Or put the loop inside `with model.join():`."
    )
    if any(run.environment.get("join") for run in job.runs.values()) and not stuck:
        finding.severity, finding.detail, finding.fix = "info", "The job uses torch's Join, which allows for that.", ""
    elif all(epoch.evaluating for epoch in passes.values()) and not stuck:
        finding.severity, finding.fix = "info", ""
        finding.detail = "Gradients were off, so that is harmless unless each step has a collective."
    return finding


def straggler(job: Job, peers: Peers) -> Iterator[Finding]:
    """The others wait for it in a collective, which their own records count as work."""
    peers = {rank: loader for rank, loader in peers.items() if loader.batches > 1}
    each = {rank: loader.pace.wait_seconds / loader.batches for rank, loader in peers.items()}
    usual = statistics.median_low(each.values()) if each else 0.0

    def is_slow(rank: int) -> bool:
        pace = peers[rank].pace
        lost = (each[rank] - usual) * peers[rank].batches
        noticeable = max(_NOTICEABLE_SECONDS, _SHARE_OF_THE_LOOP * (pace.wait_seconds + pace.work_seconds))
        return each[rank] > _TIMES_SLOWER * usual and lost > noticeable

    slow = sorted(filter(is_slow, peers), key=lambda rank: -each[rank])
    if not slow:
        return
    worst, loader = slow[0], peers[slow[0]]
    yield Finding(
        "straggler",
        "warning",
        f"Rank {worst} is a straggler: it waits {wording.duration(each[worst])} for each batch of {loader.name}, and "
        f"a typical rank {wording.duration(usual)}.",
        f"That came to {wording.duration(loader.pace.wait_seconds)}. Every collective waits for the "
        f"slowest rank, so the "
        "whole job runs at its pace." + (f" Also slow: {wording.ranks(slow[1:])}." if slow[1:] else ""),
        "Look at what differs there: its share of the data, its disk, or what else runs on its machine. Its own record "
        "shows where the time goes.",
        {"ranks": slow, "seconds_a_batch": each[worst], "typical": usual},
        where=loader.source.iterated,
    )
