"""Samples that an epoch delivers twice, or never."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import innermost_user_frame
from dlmagic.record.model import Epoch, Finding, Loader, Run
from dlmagic.record.state import Share

_SHARDED = """
class Sharded(IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        info = get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        return itertools.islice(self.stream, first, None, step)
"""


def _complete(loader: Loader, epoch: Epoch) -> bool:
    heard_from_all = len(epoch.shares) == max(1, loader.settings.get("num_workers") or 0)
    return epoch.end == "exhausted" and heard_from_all and not any(share.partial for share in epoch.shares)


def _total(epoch: Epoch) -> int:
    return sum(share.samples for share in epoch.shares)


def _stopped_by_sample(loader: Loader) -> Finding | None:
    failures = (loader.failure, *(worker.failure for worker in loader.workers))
    failure = next((f for f in failures if f and f.delivered and f.error.is_a("StopIteration")), None)
    if not failure:
        return None
    where = innermost_user_frame(failure.error.frames)
    subject = phrases.sample(loader, failure.sample) if failure.sample else "one batch"
    delivered = next((epoch.batches for epoch in loader.passes if epoch.number == failure.epoch), loader.epoch_batches)
    total = f" of {loader.epoch_length}" if loader.epoch_length else ""
    return Finding(
        "truncated-epoch",
        "warning",
        f"A StopIteration from {subject} ended the epoch after {delivered}{total} batches.",
        f"It was raised{phrases.at(where)}, usually by next() with no default. The for loop takes "
        f"any StopIteration for "
        "the end of the loader, so the rest of the data is skipped without an "
        f"error.{phrases.calls(failure.error.frames)}",
        "Give next() a default, and decide what that case means:"
        + fixes.code("found = next(candidates, None)\nif found is None:\n    raise ValueError(...)").rstrip(),
        {"sample": failure.sample.index if failure.sample else None, "batches": delivered},
        where=where,
    )


def truncated(run: Run, loader: Loader) -> Iterator[Finding]:
    if finding := _stopped_by_sample(loader):
        yield finding
        return
    source, length, settings = loader.source, loader.length, loader.settings
    ended = [epoch for epoch in loader.passes if epoch.end == "exhausted"]
    if not ended or source.resumable:
        return
    finding = Finding("truncated-epoch", "warning", where=source.fetch_line or source.created)
    first, name = ended[0], loader.dataset.type
    if empty := next((epoch for epoch in ended[1:] if first.batches and not epoch.batches), None):
        culprit = f"{name}.__iter__" if loader.stream else f"The sampler ({settings.get('sampler')})"
        finding.title = (
            f"Epoch {empty.number} of {loader.name} had no batches, after {first.batches} in epoch {first.number}."
        )
        finding.detail = (
            f"{culprit} hands out an iterator that the first epoch used up, so later epochs train on nothing."
        )
        finding.fix = "Make a new iterator each time: open the file or call the generator function inside __iter__."
        yield finding
    elif not loader.batches and settings.get("drop_last") and (samples := length or _total(first)) > 0:
        finding.title = (
            f"{loader.name} gives no batches: drop_last drops all {samples} samples, as batch_size is "
            f"{settings.get('batch_size')}."
        )
        finding.detail = "With drop_last=True a batch that is not full is dropped, and here that is the only one."
        finding.where = source.created
        yield fixes.offer(finding, loader, "Use a smaller batch_size, or keep the short batch:", drop_last="False")
    elif loader.stream and length and _complete(loader, first) and _total(first) < 0.9 * length:
        total, workers = _total(first), len(first.shares)
        unbatched = not settings.get("auto_collation") and abs(total * workers - length) > workers  # len may count rows
        if unbatched or run.environment.get("distributed"):
            return
        finding.title = f"An epoch of {name} gave {total} samples, and its __len__ says {length}."
        finding.evidence = {"samples": total, "length": length}
        finding.detail = (
            f"The stream ended by itself, with {wording.listed((share.samples for share in first.shares), 8)} samples"
        )
        finding.detail += f" from each of {workers} workers." if workers > 1 else "."
        if workers > 1 and abs(total * workers - length) <= max(workers * workers, length / 20):
            finding.detail += (
                f" That is 1/{workers} of it, as when the data is split by worker twice: by file, and again by row."
            )
            finding.fix = "Split by worker in one place only."
        else:
            finding.fix = (
                "Check that the workers' shares add up to the whole. If samples are filtered on purpose, correct "
                "__len__."
            )
        yield finding


def _split(prints: str) -> list[str]:
    return [prints[start : start + 8] for start in range(0, len(prints), 8)]


def _same_run(a: list[str], b: list[str], least: int) -> bool:
    """The same samples in the same order, and varied enough for that not to be chance."""
    shared = min(len(a), len(b))
    return a[:shared] == b[:shared] and len(set(a[:shared])) >= max(least, shared // 2)


def _repeats(loader: Loader, a: Share, b: Share) -> bool:
    first, second = _split(a.prints), _split(b.prints)
    if not loader.stream:
        different_indices = not set(a.order[:16]) & set(b.order[:16])
        return different_indices and _same_run(first, second, 8) and len(set(first)) == len(first)
    if _same_run(first, second, 3):
        return True
    # Shuffled: samples recur across workers but hardly within one, which chance draws from a small pool would.
    within, across = len(first) - len(set(first)) + len(second) - len(set(second)), len(set(first) & set(second))
    if across >= max(8, 0.2 * min(len(first), len(second))) and within < across / 8:
        return True
    if loader.source.knows_worker or loader.source.worker_init_fn or not (a.ended and a.samples == b.samples):
        return False
    # Augmented: one field tells the samples apart, and nothing in the stream can have split them.
    return any(
        _same_run(_split(prints), _split(b.field_prints.get(path, "")), 8) for path, prints in a.field_prints.items()
    )


def duplicates(run: Run, loader: Loader) -> Iterator[Finding]:
    epoch = next((epoch for epoch in loader.passes if len(epoch.shares) > 1), None)
    if not epoch:
        return
    shares, name, total = epoch.shares, loader.dataset.type, _total(epoch)
    pairs = [(a, b) for n, a in enumerate(shares[:4]) for b in shares[n + 1 : 4] if _repeats(loader, a, b)]
    by_count = (
        loader.stream and loader.length and _complete(loader, epoch) and all(s.samples == loader.length for s in shares)
    )
    by_count = by_count and not (loader.source.knows_worker or loader.source.worker_init_fn)
    if by_count and shares[0].prints and any(draws.per_sample for draws in shares[0].draws):
        by_count = False  # it may be making its samples up, and then each worker's are new
    if not pairs and not by_count:
        return
    generated = any(
        draws.per_sample and draws.stream in {d.stream for d in shares[1].draws} for draws in shares[0].draws
    )
    if generated and (loader.source.knows_worker or not shares[0].ended):
        return  # the samples are equal because the random numbers are, and that rule names the generator
    workers = loader.settings.get("num_workers")
    finding = Finding("duplicate-samples", "warning", where=loader.source.fetch_line or loader.source.created)
    finding.evidence = {"workers": sorted({share.worker for pair in pairs for share in pair}), "samples": total}
    if not loader.stream:
        finding.title = f"Workers return the same samples from {name} for different indices."
        finding.detail = (
            "__getitem__ takes the next item from a cursor of its own and not by its index, and every worker has a "
            "copy of that cursor."
        )
        finding.fix = "Make __getitem__ depend on its index, or use an IterableDataset that splits by worker."
        yield finding
        return
    whole = len({share.samples for share in shares}) == 1 or not _complete(loader, epoch)
    finding.title = (
        f"Each of the {workers} workers reads the whole of {name}, so every sample arrives {workers} times an epoch."
        if whole and (by_count or len(pairs) >= min(len(shares), 4) - 1) and not loader.source.knows_worker
        else f"{wording.capital(phrases.workers(finding.evidence['workers']))} yield the same samples of {name}."
    )
    finding.detail = (
        "Every worker runs __iter__ on its own copy of an IterableDataset, and torch does not split the stream. "
        f"{'Their first samples have the same content.' if pairs else 'Each yielded as many samples as __len__ says.'}"
    )
    if loader.source.knows_worker:
        finding.fix = (
            "The stream asks which worker it is in, but the shares overlap. Split one list that is the same in "
            "every worker, and shuffle after that."
        )
        yield finding
    else:
        after = (
            "It is cheaper to split the list of files in __iter__ the same way, as webdataset's split_by_worker "
            "does. Split before any shuffling."
        )
        yield fixes.offer(
            finding, loader, "Give each worker its own share:", _SHARDED, lambda dataset: f"Sharded({dataset})", after
        )
