"""Memory or shared memory that has run out."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases, trends
from dlmagic.diagnose.memory import GROWTH, blame, total_growth
from dlmagic.record.faults import Error
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Finding, Loader, Process, Run

_SHARING = ("_new_shared", "_share_fd_cpu_", "_share_filename_cpu_", "reduce_storage", "share_memory_")


def _is_allocation_failure(error: Error) -> bool:
    return any(
        each.is_a("MemoryError")
        or each.errno == errno.ENOMEM
        or re.search("can't allocate memory|bad_alloc", each.message)
        for each in error.chain()
    )


def out_of_memory(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    killed = [w for w in loader.workers if w.signal == "SIGKILL" and w.status == "killed"]
    killed = [
        w
        for w in killed
        if run.environment.get("oom_kills")
        or total_growth(w) > GROWTH
        and trends.still_growing(trends.series(w.history, "memory"))
    ]
    if incident and _is_allocation_failure(incident.error):
        process: Process = incident.workers[0] if incident.workers else run.process
        sample = f" for {phrases.sample(loader, incident.failure.sample)}" if incident.failure.sample else ""
        finding = Finding("out-of-memory", evidence=incident.evidence(), where=incident.where)
        finding.title = (
            f"{wording.capital(phrases.workers(incident.ids))} ran out of memory{phrases.at(incident.where)}{sample}."
        )
        finding.detail = f"{phrases.error(incident.root)}.{phrases.calls(incident.frames)}"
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
    finding.evidence["growth"] = growth = total_growth(process)
    if growth > GROWTH / 2:
        cause, finding.fix = blame(loader)
        finding.detail += f" Its memory had grown by {wording.size(growth)}. {cause}"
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
    symptom = phrases.error(incident.root, 200) if incident and refused else "a bus error (SIGBUS)"
    batch_size, workers = loader.settings.get("batch_size") or 1, len(loader.workers)
    in_flight = workers * (loader.settings.get("prefetch_factor") or 2)
    finding = Finding("shm-exhaustion", where=loader.source.created, evidence={"shm_bytes": total, "shm_free": free})
    finding.title = f"A worker could not get shared memory for a batch of {loader.name}."
    finding.detail = (
        f"Workers hand batches over through shared memory (/dev/shm), up to {in_flight} of them at a time, and that "
        f"failed with {symptom}."
        + (f" /dev/shm has {wording.size(total)}, of which {wording.size(free or 0)} was free." if total else "")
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
