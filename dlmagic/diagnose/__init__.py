"""Pure functions from a record to findings. Each module covers one family of causes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from dlmagic.diagnose import (
    collate,
    content,
    deaths,
    descriptors,
    epochs,
    exhaustion,
    handles,
    lengths,
    memory,
    randomness,
    speed,
    stalls,
    state,
    transport,
    user_code,
)
from dlmagic.record.model import Finding, Loader, Run, internal_error

Rule = Callable[[Run, Loader], Iterable[Finding]]

# Explanations of how a loader failed, most specific first. Only the first that applies is reported.
FAILURE_RULES: list[Rule] = [
    transport.notebook_definition,
    transport.unpicklable_dataset,
    descriptors.exhausted,
    exhaustion.shared_memory_exhausted,
    exhaustion.out_of_memory,
    user_code.cuda_in_worker,
    user_code.nested_processes,
    handles.connection_failed,
    deaths.worker_died,
    transport.unpicklable_batch,
    collate.failed,
    lengths.length_mismatch,
    user_code.init_error,
    user_code.sample_error,
    stalls.fork_deadlock,
    stalls.hang,
]
# Faults that show whether or not anything failed, in the order in which they are reported.
SILENT_RULES: list[Rule] = [
    handles.shared_file_offset,
    handles.shared_connection,
    handles.stale_iterator,
    epochs.truncated,
    epochs.duplicates,
    content.aliased_samples,
    collate.silent,
    state.stale,
    randomness.frozen_shuffle,
    randomness.repeated,
    state.mutated,
    content.non_finite,
    descriptors.growing,
    memory.retained_batches,
    memory.leak,
    memory.copy_on_write,
    state.lost,
    speed.oversubscription,
    speed.worker_startup,
    speed.waiting,
    user_code.handled_errors,
]
# About the process that runs the cell, whichever loader is involved.
RUN_RULES: list[Callable[[Run], Iterable[Finding]]] = [
    stalls.caused_by_launch,
    deaths.cell_died,
    descriptors.in_the_loop,
    memory.in_the_loop,
]

_BAD_READS = "sample-error init-error length-mismatch collate-mismatch worker-crash hang out-of-memory non-finite"
_SLOWNESS = "loader-bound slow-sample worker-startup"
# A cause, and the findings about the same loader that are only its symptoms.
_SYMPTOMS = {
    "shared-file-offset": f"{_BAD_READS} truncated-epoch duplicate-samples lost-state shared-connection",
    "shared-connection": f"{_BAD_READS} truncated-epoch duplicate-samples fork-deadlock",
    "stale-iterator": "sample-error hang fork-deadlock",
    "out-of-memory": f"memory-leak retained-batches copy-on-write lost-state {_SLOWNESS}",
    "shm-exhaustion": "retained-batches fd-exhaustion",
    "fd-exhaustion": "retained-batches memory-leak lost-state",
    "duplicate-samples": "repeated-randomness lost-state frozen-shuffle",
    "aliased-samples": "mutated-dataset lost-state",
    "stale-state": "frozen-shuffle repeated-randomness",
    "frozen-shuffle": "repeated-randomness",
    "mutated-dataset": "non-finite",
    "memory-leak": "lost-state",
    "retained-batches": "memory-leak",
    "lost-state": "loader-bound",
    "oversubscription": _SLOWNESS,
    "worker-startup": "loader-bound slow-sample",
    "hang": _SLOWNESS,
    "fork-deadlock": _SLOWNESS,
}
_SEVERITIES = ("error", "warning", "info")


def diagnose(run: Run) -> list[Finding]:
    """Root cause first, with its symptoms folded into its evidence."""
    bugs: list[Finding] = []

    def apply(rule: Callable[..., Iterable[Finding]], *subjects: object) -> list[Finding]:
        try:
            return list(rule(*subjects))
        except Exception as error:
            bugs.append(internal_error("A rule", error))
            return []

    findings: list[Finding] = []
    for loader in sorted(run.loaders, key=lambda loader: not loader.fatal):
        of_loader = next(filter(None, (apply(rule, run, loader) for rule in FAILURE_RULES)), [])
        of_loader += [finding for rule in SILENT_RULES for finding in apply(rule, run, loader)]
        for finding in of_loader:
            finding.loader = loader.id
        findings += of_loader
    findings += [finding for rule in RUN_RULES for finding in apply(rule, run)]
    findings = _merge_repeats(_fold(findings))
    findings.sort(key=lambda finding: (_SEVERITIES.index(finding.severity), finding.code in _SLOWNESS.split()))
    return findings + run.notes + bugs[:1]


def _fold(findings: list[Finding]) -> list[Finding]:
    remaining = list(findings)
    for cause in findings:
        if cause.severity == "info" or not any(cause is kept for kept in remaining):
            continue
        explained = _SYMPTOMS.get(cause.code, "").split()
        for symptom in [f for f in remaining if f.code in explained and cause.loader in (f.loader, None)]:
            position = min(n for n, kept in enumerate(remaining) if kept is cause or kept is symptom)
            remaining = [kept for kept in remaining if kept is not symptom and kept is not cause]
            remaining.insert(position, cause)
            cause.evidence.setdefault("symptoms", []).append({"code": symptom.code, "title": symptom.title})
            if symptom.severity == "error" and cause.severity != "error":
                cause.severity, cause.where = "error", symptom.where or cause.where
                cause.detail += f" That caused this: {symptom.title}"
    return remaining


def _merge_repeats(findings: list[Finding]) -> list[Finding]:
    """A loader that is rebuilt with a new dataset each epoch would otherwise repeat its findings."""
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        known = first.setdefault((finding.code, finding.evidence.get("subject") or finding.title), finding)
        if known is not finding and known.loader != finding.loader:
            known.evidence.setdefault("other_loaders", []).append(finding.loader)
    return list(first.values())
