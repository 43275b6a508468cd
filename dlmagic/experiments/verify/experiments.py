"""Which experiment tests which finding."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from dlmagic import wording
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.system import proc

_BLAME_A_SAMPLE = ("sample-error", "length-mismatch", "collate-mismatch", "non-finite", "hang")
_DEATHS = ("worker-crash", "worker-exit")
_NEED_WORKERS = (
    "shared-connection fork-deadlock cuda-in-worker nested-processes stale-iterator unpicklable-dataset "
    "unpicklable-batch shm-exhaustion fd-exhaustion"
).split()


@dataclass
class Experiment:
    change: str  # as `changes.apply` knows it
    phrase: str  # "with ..."
    samples: list[int] = field(default_factory=list)  # to leave out
    stand_in: int = 0
    stand_in_is_good: bool = False  # it was fetched without trouble in the run itself


def blamed(finding: Finding) -> list[int]:
    """The indices that a finding holds responsible."""
    listed = finding.evidence.get("samples")
    indices = listed if isinstance(listed, list) else [finding.evidence.get("sample")]
    return sorted({index for index in indices if type(index) is int})


def is_failure(run: Run, finding: Finding) -> bool:
    return finding.severity == "error" and run.status != "ok"


def choose(run: Run, loader: Loader, finding: Finding) -> Experiment | None:
    code, failed = finding.code, is_failure(run, finding)
    # Without kcmp, a private position looks like a shared one, so only a failure can be seen to go away.
    if code == "shared-file-offset" and proc.HAS_PROC and (failed or proc.same_open_file(os.getpid(), 2)):
        return Experiment("private-positions", "with private file positions")
    if code == "repeated-randomness" and _seeded_once(loader, finding):
        return Experiment("reseed", "with the generators reseeded in each worker")
    if code == "aliased-samples":
        return Experiment("clone-samples", "with each sample cloned")
    if code in ("fd-exhaustion", "shm-exhaustion") and loader.retained_batches > 8 and loader.workers:
        return Experiment("clone-batches", "with each batch cloned")
    if code == "notebook-definition":
        return Experiment("portable", "with the definitions made portable")
    if code in _BLAME_A_SAMPLE + _DEATHS and blamed(finding) and not loader.stream:
        return _leave_out(loader, blamed(finding), finding)
    counted = code == "duplicate-samples" and loader.stream and loader.passes and loader.passes[0].end == "exhausted"
    if loader.workers and (counted or (failed and code in _NEED_WORKERS)):
        return Experiment("no-workers", "with no workers")
    return None


def _seeded_once(loader: Loader, finding: Finding) -> bool:
    """Seeding while fetching would undo the experiment."""
    paths = finding.evidence.get("generators", [])
    draws = [each for epoch in loader.passes for share in epoch.shares for each in share.draws if each.path in paths]
    return all(each.seeded_in != "fetch" for each in draws)


def _leave_out(loader: Loader, samples: list[int], finding: Finding) -> Experiment | None:
    # Known to be good: a sample of a delivered batch, or one that came before the culprit in its own.
    first_batch = loader.passes[0].shares[0].order if loader.batches and loader.passes[0].shares else []
    failures = [each for each in (loader.failure, *(worker.failure for worker in loader.workers)) if each]
    before = [each.batch[: each.batch.index(samples[0])] for each in failures if samples[0] in each.batch]
    good = first_batch[:1] + (before[0] if before and finding.evidence.get("phase") == "fetch" else [])
    good = [index for index in good if type(index) is int and index not in samples]
    any_other = [index for index in range(min(loader.length or 0, len(samples) + 1)) if index not in samples]
    if not good + any_other:
        return None
    phrase = f"with sample{'s' * (len(samples) > 1)} {wording.listed(samples)} left out"
    return Experiment("leave-out", phrase, samples, int((good + any_other)[0]), bool(good))
