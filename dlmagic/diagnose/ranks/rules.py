"""Pure functions from a job to the findings that no single rank can make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from dlmagic import wording
from dlmagic.diagnose.ranks import draws, overlap, pacing
from dlmagic.diagnose.ranks.world import Job, Peers
from dlmagic.record.model import Finding, internal_error

_RULES: list[Callable[[Job, Peers], Iterable[Finding]]] = [
    pacing.uneven_batches,
    overlap.rank_overlap,
    draws.same_draws,
    pacing.straggler,
]


def across_ranks(job: Job) -> list[Finding]:
    """A finding's `loader` is an id in the record of the first rank that its evidence names."""
    findings: dict[tuple[str, str], Finding] = {}
    bugs: list[Finding] = []
    for peers in job.peers():
        for rule in _RULES:
            try:
                for finding in rule(job, peers):
                    finding.loader = peers[finding.evidence["ranks"][0]].id
                    # A loader that is rebuilt in each epoch would otherwise repeat its findings.
                    findings.setdefault((finding.code, repr((finding.severity, finding.where))), finding)
            except Exception as error:
                bugs.append(internal_error("A rule", error))
    return [*_missing(job), *findings.values(), *bugs[:1]]


def _missing(job: Job) -> Iterator[Finding]:
    if missing := [rank for rank in range(job.world_size) if rank not in job.runs]:
        yield Finding(
            "missing-rank",
            "warning",
            f"{wording.capital(wording.ranks(missing))} of {job.world_size:,} "
            f"{'are' if missing[1:] else 'is'} missing: "
            "the folder has no record from there.",
            "A rank writes its record before the script starts. So it never started, or it wrote somewhere else.",
            "Copy the records of every machine into this folder, and check that the --json name has {rank} in it.",
            {"missing": missing},
        )
