"""Changes that die with the workers, never reach them, or pile up."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases, trends
from dlmagic.record.model import Finding, Loader, Run
from dlmagic.record.state import Change, Share


def _shares(loader: Loader) -> list[Share]:
    return [share for epoch in loader.passes for share in epoch.shares]


def _is_filled(loader: Loader, share: Share, change: Change) -> bool:
    """Filled sample by sample, as opposed to set once, bounded, or used as a cursor."""
    if not change.user or change.bounded or change.holds_handles:
        return False
    (_, start), (samples, end) = change.sizes[0], change.sizes[-1]
    growth = end - start
    if change.kind == "slots":
        return end >= samples / 2 and end >= 2
    if growth <= 0 or any(b[1] < a[1] for a, b in zip(change.sizes, change.sizes[1:], strict=False)):
        return False
    if change.read_by_cell and (change.kind != "mapping" or growth > 1):
        return True
    if loader.stream and (change.kind == "number" or loader.source.resumable):
        return False
    growing = trends.still_growing([(x, y) for x, y in change.sizes]) or (samples <= 16 and growth >= samples / 2)
    return bool(growing) and growth >= max(4, share.samples / 8)


def _counts_epochs(loader: Loader, change: Change) -> bool:
    """`self.epoch += 1` in __iter__, with each epoch's workers starting from the same value."""
    steps = [
        (each.sizes[0][1], each.sizes[-1][1])
        for share in _shares(loader)
        for each in share.changes
        if each.path == change.path and each.kind == "number"
    ]
    return (
        change.user
        and loader.pace.starts > 1
        and len(steps) == len(_shares(loader))
        and set(steps) == {(steps[0][0], steps[0][0] + 1)}
    )


def lost(run: Run, loader: Loader) -> Iterator[Finding]:
    shares = [share for share in _shares(loader) if share.worker is not None]
    if any(worker.dataset.relation == "same-object" for worker in loader.workers):
        return
    persistent = loader.settings.get("persistent_workers")
    filled = [change for share in shares for change in share.changes if _is_filled(loader, share, change)]
    if persistent and any(change.kind in ("mapping", "slots") and not change.read_by_cell for change in filled):
        return  # a cache, with whatever counts its hits, and the workers live on to use it
    if persistent:
        filled = [change for change in filled if change.read_by_cell or change.kind == "sequence"]
    counters = [
        change
        for share in shares[:1]
        for change in share.changes
        if change.kind == "number" and _counts_epochs(loader, change)
    ]
    if not filled and not counters:
        return
    change = max(filled or counters, key=lambda each: (each.read_by_cell, each.kind != "number", each.sizes[-1][1]))
    name, attribute = phrases.held(loader, change.path, change.holder), change.path.rpartition(".")[2]
    finding = Finding(
        "lost-state",
        "warning",
        where=loader.source.fetch_line,
        evidence={"subject": f"{change.holder}.{attribute}", "owner": change.path},
    )
    reached = (
        f"{change.sizes[-1][1]:g}"
        if change.kind in ("number", "tally")
        else wording.counted(change.sizes[-1][1], "entry", "entries")
    )
    progress = (
        "Blank rows were filled in as their samples were fetched"
        if change.kind == "slots"
        else f"In one worker it went from {change.sizes[0][1]:g} to {reached}"
    )
    others = wording.listed(phrases.path(loader, each.path) for each in filled if each.path != change.path)
    finding.title = f"Changes to {name} are made in the workers and never reach the loop's process."
    finding.detail = f"Each worker has its own copy. {progress}, while the original stays as it was"
    finding.detail += "." if persistent else ", and the copies are thrown away at the end of every epoch."
    finding.detail += f" The same goes for {others}." if others else ""
    if not filled:
        finding.fix = f"Count epochs in the loop, and set {attribute} from there before each epoch."
        yield finding
    elif change.kind in ("mapping", "slots") and not change.read_by_cell:
        after = "Each worker then fills its own copy. For a single copy, fill it in the notebook before the loop."
        yield fixes.offer(
            finding, loader, "If it is a cache, keep the workers alive:", after=after, persistent_workers="True"
        )
    else:
        finding.fix = (
            "Return it as part of the sample and collect it in the loop, or keep it in shared memory:"
            + fixes.code(f"self.{attribute} = torch.zeros(size).share_memory_()").rstrip()
        )
        yield finding


def stale(run: Run, loader: Loader) -> Iterator[Finding]:
    shares = _shares(loader)
    own = {path for share in shares for path in (*share.rewritten, *(change.path for change in share.changes))}
    ahead = len(loader.workers) * (loader.settings.get("prefetch_factor") or 2)
    delivered = {epoch.number: epoch.batches for epoch in loader.passes}
    drifts = [
        drift
        for drift in loader.drifts
        if drift.path not in own
        and delivered.get(drift.epoch, 1) > (drift.batches_before + ahead if drift.mid_epoch else 0)
    ]
    if not drifts:
        return
    drift, persistent = drifts[0], loader.settings.get("persistent_workers")
    when = f"during epoch {drift.epoch}" if drift.mid_epoch else f"before epoch {drift.epoch}"
    change = f"from {drift.before} to {drift.after}" if drift.before != drift.after else f"({drift.after})"
    finding = Finding(
        "stale-state", "warning", where=loader.source.iterated, evidence={"owner": drift.path, "epoch": drift.epoch}
    )
    finding.title = (
        f"{phrases.held(loader, drift.path, drift.holder)} was changed {when}, but the workers still use the old value."
    )
    finding.detail = f"The loop's process changed it {change}. Workers copy the dataset when they start, and "
    finding.detail += (
        "with persistent_workers=True they start only once."
        if persistent
        else "see no later change until the next epoch."
    )
    if others := wording.listed(phrases.path(loader, each.path) for each in drifts[1:]):
        finding.detail += f" The same goes for {others}."
    shared = (
        "keep the value in shared memory, such as multiprocessing.Value or a tensor after .share_memory_(), and "
        "change it in place."
    )
    if persistent and not drift.mid_epoch:
        yield fixes.offer(
            finding, loader, "Start new workers for each epoch:", after=f"Or {shared}", persistent_workers="False"
        )
    else:
        finding.fix = (
            f"Make the change between epochs{', with persistent_workers=False' * bool(persistent)}, or {shared}"
        )
        yield finding


def mutated(run: Run, loader: Loader) -> Iterator[Finding]:
    for share in reversed(_shares(loader)):
        for mutation in share.mutations:
            lasts = share.worker is None or mutation.shared or loader.settings.get("persistent_workers")
            # A second visit that changes nothing shows a conversion that is done once, such as clipping.
            piles_up = mutation.changed_again > mutation.revisited / 2 if mutation.revisited else mutation.numeric
            if lasts and piles_up and mutation.changed >= min(2, mutation.watched):
                change = f" from {mutation.before} to {mutation.after}" if mutation.before != mutation.after else ""
                yield Finding(
                    "mutated-dataset",
                    "warning",
                    "Fetching a sample changes the stored data in "
                    f"{phrases.held(loader, mutation.path, mutation.holder)}.",
                    f"Fetching sample {mutation.sample} changed its row{change}. An in-place operation (/=, +=, "
                    "an assignment "
                    "to a slice or key) works on the stored row itself, and torch.from_numpy does not copy. Each epoch "
                    "applies the change again.",
                    "Copy the row before it is transformed, with .copy() for an array, .clone() for a tensor or "
                    "copy.deepcopy() for a dict, and load the data again.",
                    {"owner": mutation.path, "sample": mutation.sample},
                    where=loader.source.fetch_line,
                )
                return
