"""What %dlscan returns."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

from dlmagic import wording
from dlmagic.experiments.scan.indices import Indices
from dlmagic.record.faults import Frame
from dlmagic.view.nodes import Cell, Column, Table
from dlmagic.view.report import Aside, Block, Headline, Listing, Report, Title
from dlmagic.view.safe import one_line

_SHOWN_GROUPS, _SHOWN_INDICES = 12, 6
_LABELS = {"error": "raises", "crash": "crashes", "hang": "hangs", "collate": "fails collate_fn", "odd": "differs"}


@dataclass
class Group:
    """Samples that are bad for one reason."""

    kind: str  # "error", "crash", "hang", "collate", "odd" or "non-finite"
    cause: str
    members: Indices = field(default_factory=Indices, repr=False)
    where: Frame | None = None
    file: str = ""  # of the first

    @property
    def indices(self) -> list[int]:
        return list(self.members)


@dataclass(repr=False)
class Scan(Report):
    name: str
    dataset: Any
    stream: bool
    total: int | None  # samples that there are, if that is known
    workers: int
    scanned: int = 0
    seconds: float = 0.0
    stopped: str = ""  # why it did not reach every sample
    groups: list[Group] = field(default_factory=list)  # the bad samples, by cause
    non_finite: list[Group] = field(default_factory=list)
    slowest: list[tuple[int, float]] = field(default_factory=list)  # index and seconds
    typical_seconds: float | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.stopped

    @property
    def bad_indices(self) -> list[int]:
        """The samples that raise, crash, hang or cannot be batched with the rest. In a stream, their positions."""
        return sorted(index for group in self.groups for index in group.members)

    @property
    def non_finite_indices(self) -> list[int]:
        """The samples with NaN or infinity in a field where most have none. They can be batched."""
        return sorted(index for group in self.non_finite for index in group.members)

    def subset(self, finite: bool = False) -> Any:
        """The dataset without the bad samples; with `finite`, also without those that have NaN or infinity."""
        from torch.utils.data import Subset

        if self.stream:
            raise TypeError(f"{self.name} is a stream, which has no indices. Skip its bad samples in __iter__.")
        bad = {*self.bad_indices, *(self.non_finite_indices if finite else ())}
        return Subset(self.dataset, [index for index in range(len(self.dataset)) if index not in bad])

    def _headline(self) -> Headline:
        bad, spoiled = (sum(len(group.members) for group in groups) for groups in (self.groups, self.non_finite))
        samples = wording.counted(self.scanned, "sample")
        found = f"{bad:,} bad among {samples}" if bad else f"Nothing bad among {samples}"
        found += f" of {one_line(self.name, 60)}" + (f"; {spoiled:,} with NaN or infinity." if spoiled else ".")
        if self.stopped:
            return Headline("Partly scanned", "bad" if bad else "warn", found)
        return Headline("Scanned", "bad" if bad else "warn" if spoiled else "good", found)

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        if self.stopped:
            rest = f" {self.total - self.scanned:,} of {self.total:,} were not tried." if self.total else ""
            blocks.append(f"The scan stopped early: {self.stopped}.{rest}")
        groups = self.groups + self.non_finite
        if groups:
            blocks.append(self._table(groups[:_SHOWN_GROUPS]))
        if rest_of := groups[_SHOWN_GROUPS:]:
            blocks.append(f"And {wording.counted(len(rest_of), 'more cause')}, in .groups and .non_finite.")
        blocks += self.notes
        if groups and not self.stream:
            call = f"r.subset({'finite=True' if self.non_finite else ''})"
            blocks += [f"With r = %dlscan {self.name}, this is the dataset without them:", Listing(call)]
            if first := next((group for group in self.groups if group.kind == "error"), None):
                blocks.append(f"%dlreplay {first.members.first} repeats that fetch in the kernel, for %debug.")
        if self.slowest:
            listed = ", ".join(f"{index} ({wording.duration(seconds)})" for index, seconds in self.slowest)
            blocks += [
                Title("Slowest samples"),
                f"{listed}. A typical one takes {wording.duration(self.typical_seconds or 0)}.",
            ]
        return [*blocks, Aside(f"{wording.duration(self.seconds)} with {wording.counted(self.workers, 'worker')}.")]

    def _table(self, groups: list[Group]) -> Table:
        columns = [
            Column("Samples", "number"),
            Column("Fault", "status"),
            Column("Positions" if self.stream else "Indices"),
            Column("Cause"),
            Column("Where"),
            Column("First file", "code"),
        ]
        rows = [
            [
                Cell(wording.count(len(group.members))),
                Cell(_LABELS.get(group.kind, "not finite"), "warn" if group.kind == "non-finite" else "bad"),
                Cell(_some(group.members)),
                Cell(one_line(group.cause)),
                Cell(one_line(f"{group.where.place}: {group.where.source}", 100) if group.where else ""),
                Cell(one_line(group.file, 100)),
            ]
            for group in groups
        ]
        return Table(columns, rows).without_empty_columns()


def _some(indices: Indices) -> str:
    return ", ".join(map(str, itertools.islice(indices, _SHOWN_INDICES))) + ", ..." * (len(indices) > _SHOWN_INDICES)
