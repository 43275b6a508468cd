"""Ranks that draw the same random numbers."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.diagnose.ranks.overlap import are_replicas
from dlmagic.diagnose.ranks.world import Job, Peers, first
from dlmagic.record.model import Finding, Loader
from dlmagic.record.state import GLOBAL_GENERATORS, Draws, Share

_SAMPLES_COMPARED = 4  # the probe reads the generators after each of the first samples


def _is_augmentation(loader: Loader, share: Share, draws: Draws) -> bool:
    """Not a shuffle, which ranks must agree on, and not seeding by sample, which is meant to repeat."""
    if not draws.per_sample or draws.reseeded or draws.stuck:
        return False
    size = loader.settings.get("batch_size")
    within_a_batch = type(size) is int and size >= _SAMPLES_COMPARED  # between batches, the model draws too
    return share.worker is not None or draws.path not in GLOBAL_GENERATORS or within_a_batch


def same_draws(job: Job, peers: Peers) -> Iterator[Finding]:
    streams: dict[tuple[int, str, str], dict[int, Draws]] = {}
    for rank, loader in peers.items():
        for epoch in loader.passes:
            for share in epoch.shares if not epoch.evaluating else ():
                for draws in share.draws:
                    if _is_augmentation(loader, share, draws):
                        streams.setdefault((epoch.number, draws.path, draws.stream), {})[rank] = draws
    shared = [by_rank for by_rank in streams.values() if len(by_rank) > 1]
    loader = first(peers)
    # A stream that skips the other ranks' samples, or shuffles before it splits, needs the same numbers in all.
    shared = [s for s in shared if not loader.stream or next(iter(s.values())).seeded_in != "fetch"]
    if not shared or are_replicas(peers):
        return
    ranks = sorted({rank for by_rank in shared for rank in by_rank})
    found = {draws.path: draws for by_rank in shared for draws in by_rank.values()}
    draws = min(found.values(), key=lambda draws: draws.path in GLOBAL_GENERATORS)
    is_global = draws.path in GLOBAL_GENERATORS
    name = f"The global generator of {draws.path}" if is_global else phrases.held(loader, draws.path, draws.holder)
    finding = Finding(
        "repeated-randomness", "warning", f"{name} gives the same random numbers on {wording.ranks(ranks)}."
    )
    finding.where = loader.source.fetch_line or loader.source.created
    finding.evidence = {"ranks": ranks, "generators": list(found)}
    effect = "So the samples of one step all get the same augmentation, and the model sees less variety than you think."
    if draws.seeded_in == "init" and not loader.source.worker_init_fn and loader.settings.get("num_workers"):
        finding.detail = f"Workers get their seeds from torch's generator, and every rank seeded that alike. {effect}"
        advice = "Add the rank to the seed, once the model is built; also if the loader has a generator of its own:"
        finding.fix = advice + fixes.code("torch.manual_seed(seed + torch.distributed.get_rank())").rstrip()
    else:
        finding.detail = f"It has the same seed on those ranks. {effect}"
        finding.fix = "Add torch.distributed.get_rank() to its seed. In a worker, add rank * num_workers + worker_id."
    yield finding
