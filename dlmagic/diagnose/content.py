"""Samples whose content is wrong."""

from __future__ import annotations

from collections.abc import Iterator

from dlmagic import wording
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.model import Finding, Loader, Run


def aliased_samples(run: Run, loader: Loader) -> Iterator[Finding]:
    for alias in loader.content.aliases[:1]:
        owner = (
            phrases.held(loader, alias.owner, alias.holder)
            if alias.owner
            else "one object"
            if alias.container
            else "one buffer"
        )
        fetch = loader.source.fetch
        copy = (
            "Build a new dict or list for each sample."
            if alias.container
            else "Return a copy of it: .copy() for an array, .clone() for a tensor."
        )
        yield Finding(
            "aliased-samples",
            "warning",
            f"Every sample is written into {owner}, so a batch repeats its last sample.",
            f"{wording.capital(phrases.field(alias.path)) if not alias.path else phrases.field(alias.path)} of "
            f"{wording.counted(alias.changed, 'sample')} in one batch changed after "
            f"{fetch.name if fetch else 'the dataset'} had "
            "returned it. The loader collects a whole batch before it copies anything, and torch.from_numpy, "
            "slices and "
            "views share memory with their source.",
            copy,
            {"owner": alias.owner, "field": alias.path},
            where=loader.source.fetch_line,
        )


def non_finite(run: Run, loader: Loader) -> Iterator[Finding]:
    content = loader.content
    rare = [entry for entry in content.non_finite if entry.nan + entry.infinite < content.scanned / 2]
    if not rare:
        return
    entry = min(rare, key=lambda each: (each.in_collate, -each.nan))
    what = " and ".join(name for name, number in (("NaN", entry.nan), ("infinity", entry.infinite)) if number)
    maker = (loader.source.collate_fn if entry.in_collate else None) or loader.source.fetch
    finding = Finding("non-finite", "warning", where=maker.where if maker and maker.user else None)
    indices = [example.index for example in entry.examples]
    finding.evidence = {
        "field": entry.path,
        "samples": indices,
        "count": entry.nan + entry.infinite,
        "scanned": content.scanned,
    }
    if entry.in_collate:
        finding.title = (
            f"batch{entry.path} has NaN in the batch that starts with {phrases.samples(loader, entry.examples[:1])}."
        )
        finding.detail = f"Its samples are finite, so {maker.name if maker else 'collate_fn'} made it."
    else:
        finding.title = f"{phrases.field(entry.path)} has {what} in {phrases.samples(loader, entry.examples)}."
        finding.detail = (
            f"That is {entry.nan + entry.infinite:,} of the {content.scanned:,} fetched samples that were checked."
        )
    finding.detail += " One such value makes the loss NaN, and then the weights."
    finding.fix = (
        "Look for a missing value in the source, a division by a zero spread or sum, a log of zero, or an overflow in "
        f"float16. Add a small floor to divisors, and fill or drop what is missing. {fixes.scan_hint(loader)}"
    )
    yield finding
