"""Ranks that read the same samples."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dlmagic import wording
from dlmagic.diagnose import fixes
from dlmagic.diagnose.ranks.world import Job, Peers, epochs, first
from dlmagic.record.model import Epoch, Finding, Loader
from dlmagic.record.state import SKETCH_SIZE

_HASHES = 2**40
_PLAIN_SAMPLERS = ("SequentialSampler", "RandomSampler")
_COMPARED_PAIRS = 8
_SPLIT_STREAM = """
class ForThisRank(IterableDataset):
    def __init__(self, stream):
        self.stream = stream
        self.rank, self.ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()

    def __iter__(self):
        return itertools.islice(self.stream, self.rank, None, self.ranks)
"""

Sketches = dict[int, tuple[int, ...]]


def rank_overlap(job: Job, peers: Peers) -> Iterator[Finding]:
    by_length: dict[int | None, Peers] = {}
    for rank, loader in peers.items():  # an index of datasets that differ in length is not one sample
        by_length.setdefault(None if loader.stream else loader.length, {})[rank] = loader
    found = (_among(job, alike) for alike in by_length.values() if len(alike) > 1)
    yield from itertools.islice(filter(None, found), 1)


def are_replicas(peers: Peers) -> bool:
    """Equal groups of neighbours, each with data of its own: tensor or pipeline parallelism."""
    sketches = _sketches(epochs(peers, 1))
    groups = [(sketch, len(list(ranks))) for sketch, ranks in itertools.groupby(sketches.values())]
    hashes = [number for sketch, _ in groups for number in sketch]
    apart = len(hashes) - len(set(hashes)) < len(groups)
    return len(groups) > 1 and len({size for _, size in groups}) == 1 and groups[0][1] > 1 and apart


def _sketches(passes: dict[int, Epoch]) -> Sketches:
    joined = {rank: sorted({n for share in epoch.shares for n in share.sketch}) for rank, epoch in passes.items()}
    return {rank: tuple(hashes[:SKETCH_SIZE]) for rank, hashes in joined.items() if hashes}


def _among(job: Job, peers: Peers) -> Finding | None:
    loader, passes = first(peers), epochs(peers, 1)
    sketches = _sketches(passes)
    readers = Counter(number for sketch in sketches.values() for number in sketch)
    repeats = sum(readers.values()) - len(readers)
    if not repeats:
        return None
    copies = max(Counter(sketches.values()).values())
    shared = {rank: sum(readers[number] > 1 for number in sketch) for rank, sketch in sketches.items()}
    padding = _padding(loader, identical=copies > 1, held=max(map(len, sketches.values())))
    # Padding gives a rank at most that many repeats, and has at most as many of its own samples repeated.
    beyond = [rank for rank, count in shared.items() if count > 2 * padding]
    ranks = beyond if len(beyond) > 1 else [rank for rank, count in shared.items() if count]
    # Every rank's sketch is whole up to here, so these hashes are a fair sample of what was read.
    horizon = min((sketch[-1] for sketch in sketches.values() if len(sketch) == SKETCH_SIZE), default=_HASHES)
    fair = [count for number, count in readers.items() if number <= horizon] or [1]
    repeated = 1 - len(fair) / sum(fair)
    if _by_chance(loader, passes[ranks[0]], sketches[ranks[0]]):
        if not _same_order(loader, [passes[rank] for rank in ranks]):
            return None
    elif loader.stream:
        if all(count < 0.1 * len(sketches[rank]) for rank, count in shared.items()):  # a few equal rows are common
            return None
    elif not beyond and repeats < max(1, padding * job.world_size):
        return None
    same = True if loader.stream else _same_samples(loader, [passes[rank] for rank in ranks])
    if same is False:
        return None
    who = wording.capital(wording.ranks(ranks))
    finding = Finding("rank-overlap", "warning", where=loader.source.created)
    finding.evidence = {"ranks": ranks, "repeated_share": round(repeated, 3), "sampler": loader.settings.get("sampler")}
    finding.title = f"{who} read the same samples of {loader.dataset.type}."
    about = "About " if horizon < _HASHES else ""
    share = f"{repeated:.0%}" if repeated >= 0.1 else f"{repeated:.1%}"
    finding.detail = f"{about}{share} of what the ranks read in epoch 1 repeats what another rank read."
    if same is None:
        finding.severity = "info"
        finding.title = (
            f"{who} read the same indices of {loader.dataset.type}, which may or may not be the same samples."
        )
        finding.detail = (
            "That is right if each rank's dataset holds its own part. Their content cannot tell, as when it is random."
        )
        finding.fix = "To settle it, run once more with the augmentation off."
    elif all(epoch.evaluating for epoch in passes.values()):
        finding.severity = "info"
        finding.detail += " Gradients were off, so this only costs time, unless the ranks' results are added up."
    elif are_replicas(peers):
        finding.severity = "info"
        finding.detail = f"Each group of {copies} neighbours has its own data, as tensor and pipeline parallelism need."
    else:
        _explain(finding, loader, identical=copies > 1)
    return finding


def _padding(loader: Loader, identical: bool, held: int) -> int:
    """Samples that may be added to a rank's share: DistributedSampler adds one, and accelerate fills a batch."""
    sampler, size = loader.settings.get("sampler"), loader.settings.get("batch_size")
    if loader.stream or sampler in _PLAIN_SAMPLERS:
        return 0
    batch = size if type(size) is int and size > 0 else math.ceil(loader.samples / max(1, loader.batches))
    return 1 if sampler == "DistributedSampler" or (identical and held > batch) else max(1, batch)


def _by_chance(loader: Loader, epoch: Epoch, sketch: tuple[int, ...]) -> bool:
    """A rank that repeats its own samples draws them from a pool, and other ranks will then draw them too."""
    if "Weighted" in str(loader.settings.get("sampler")):
        return True
    start = _start(loader, epoch, whole=True)
    if len(set(start)) < len(start):
        return True
    distinct = len(sketch) if len(sketch) < SKETCH_SIZE else SKETCH_SIZE * _HASHES / max(1, sketch[-1])
    plain = loader.settings.get("sampler") in ("SequentialSampler", "DistributedSampler")
    return not loader.stream and not plain and distinct < 0.72 * sum(share.samples for share in epoch.shares)


def _start(loader: Loader, epoch: Epoch, whole: bool = False) -> tuple[Any, ...]:
    """The first indices that the first worker fetched; of a stream, the first samples' digests."""
    share = epoch.shares[0]
    start = [share.prints[n : n + 8] for n in range(0, len(share.prints), 8)] if loader.stream else share.order
    return tuple(start if whole else start[:16])


def _same_order(loader: Loader, passes: list[Epoch]) -> bool:
    starts = Counter(_start(loader, epoch) for epoch in passes)
    return any(count > 1 and len(set(start)) >= 8 for start, count in starts.items())


def _same_samples(loader: Loader, passes: list[Epoch]) -> bool | None:
    """Whether an index means one sample on all these ranks, which may each hold their own part. None if unknown."""
    if "Distributed" in str(loader.settings.get("sampler")):
        return True
    known: dict[str, dict[str, int]] = {}
    pairs = []
    for epoch in passes[:_COMPARED_PAIRS]:
        witnesses = {key: digests for share in epoch.shares for key, digests in share.witnesses.items()}
        pairs += [(known[key], digests) for key, digests in witnesses.items() if key in known]
        known = {**witnesses, **known}
    fields = {path for pair in pairs for digests in pair for path in digests}
    equal = {path for path in fields if all(a.get(path) == b.get(path) for a, b in pairs)}
    if {"@index", "@file"} & (fields - equal):
        return False
    content = fields - {"@index", "@file"}
    if content and content <= equal:
        return True
    if content and not any(draws.per_sample for epoch in passes for share in epoch.shares for draws in share.draws):
        return False
    # Augmented. A field that tells samples apart, such as a label, is equal only if the samples are.
    return True if any(len({a.get(path) for a, _ in pairs}) > 1 for path in equal - {"@index"}) else None


def _explain(finding: Finding, loader: Loader, identical: bool) -> None:
    sampler = loader.settings.get("sampler")
    if loader.stream:
        finding.detail += " Every rank runs its own copy of the stream, and torch does not split it."
        after = "It is cheaper to split the list of files the same way. Split before any shuffling."
        fixes.offer(finding, loader, "Give each rank its share:", _SPLIT_STREAM, lambda d: f"ForThisRank({d})", after)
    elif sampler in _PLAIN_SAMPLERS:
        finding.detail += f" {loader.name} has no sampler that splits the data, so each rank reads all of it."
        shuffle = sampler == "RandomSampler"
        arguments = {
            "sampler": f"torch.utils.data.DistributedSampler({fixes.dataset_expression(loader)}, shuffle={shuffle})"
        }
        arguments.update({"shuffle": "False"} if shuffle else {})
        after = "Call the sampler's set_epoch(epoch) at the top of every epoch." if shuffle else ""
        # With no name, the fix is a new loader and not an assignment, which torch forbids for the sampler.
        source = dataclasses.replace(loader.source, loader="", dataset=fixes.dataset_expression(loader))
        unnamed = dataclasses.replace(loader, source=source)
        fixes.offer(finding, unnamed, "Give each rank its share:", "", None, after, **arguments)
    elif identical:
        finding.detail += f" {sampler} gave several ranks the very same indices."
        finding.fix = "Tell the sampler the global rank and the world size: dist.get_rank(), not LOCAL_RANK or 0."
    else:
        finding.detail += f" The shares that {sampler} gave them overlap, and other samples may then be read by none."
        finding.fix = "Ranks must shuffle alike before they take their shares: use one seed, not seed + rank."
