"""What %dlscan returns."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from dlmagic import wording
from dlmagic.experiments.scan.indices import Indices
from dlmagic.record.faults import Frame
from dlmagic.view.nodes import Cell, Code, Column, Heading, Node, Paragraph, Row, Verdict, table
from dlmagic.view.report import Result
from dlmagic.view.safe import one_line

_SHOWN_GROUPS, _SHOWN_INDICES = 12, 6
_LABELS = {"error": "raises", "crash": "crashes", "hang": "hangs", "collate": "fails collate_fn", "odd": "differs"}


@dataclass
class Group:
    """Samples that are bad for one reason."""

    kind: Literal["error", "crash", "hang", "collate", "odd", "non-finite"]
    cause: str
    members: Indices = field(default_factory=Indices, repr=False)
    where: Frame | None = None
    file: str = ""  # of the first sample

    @property
    def indices(self) -> list[int]:
        return list(self.members)


@dataclass(repr=False)
class Scan(Result):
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

    def _verdict(self) -> Verdict:
        bad, spoiled = (sum(len(group.members) for group in groups) for groups in (self.groups, self.non_finite))
        samples = wording.counted(self.scanned, "sample")
        found = f"{bad:,} bad among {samples}" if bad else f"Nothing bad among {samples}"
        found += f" of {one_line(self.name, 60)}" + (f"; {spoiled:,} with NaN or infinity." if spoiled else ".")
        if self.stopped:
            return Verdict("Partly scanned", "bad" if bad else "warn", found)
        return Verdict("Scanned", "bad" if bad else "warn" if spoiled else "good", found)

    def _nodes(self) -> list[Node]:
        nodes: list[Node] = [self._verdict()]
        if self.stopped:
            rest = f" {self.total - self.scanned:,} of {self.total:,} were not tried." if self.total else ""
            nodes.append(Paragraph(f"The scan stopped early: {self.stopped}.{rest}"))
        groups = self.groups + self.non_finite
        nodes.append(table([self._row(group) for group in groups[:_SHOWN_GROUPS]]).without_empty_columns())
        if more := groups[_SHOWN_GROUPS:]:
            nodes.append(Paragraph(f"And {wording.counted(len(more), 'more cause')}, in .groups and .non_finite."))
        nodes += map(Paragraph, self.notes)
        if groups and not self.stream:
            call = f"r.subset({'finite=True' if self.non_finite else ''})"
            nodes += [Paragraph(f"With r = %dlscan {self.name}, this is the dataset without them:"), Code(call)]
            if first := next((group for group in self.groups if group.kind == "error"), None):
                nodes += [Paragraph(f"%dlreplay {first.members.first} repeats that fetch in the kernel, for %debug.")]
        if self.slowest:
            listed = ", ".join(f"{index} ({wording.duration(seconds)})" for index, seconds in self.slowest)
            typical = wording.duration(self.typical_seconds or 0)
            nodes += [Heading("Slowest samples"), Paragraph(f"{listed}. A typical one takes {typical}.")]
        cost = f"{wording.duration(self.seconds)} with {wording.counted(self.workers, 'worker')}."
        return [*nodes, Paragraph(cost, "quiet")]

    def _row(self, group: Group) -> Row:
        fault = Cell(_LABELS[group.kind], "bad") if group.kind in _LABELS else Cell("not finite", "warn")
        some = ", ".join(map(str, itertools.islice(group.members, _SHOWN_INDICES)))
        return {
            Column("Samples", "number"): wording.count(len(group.members)),
            Column("Fault", "status"): fault,
            Column("Positions" if self.stream else "Indices"): some + ", ..." * (len(group.members) > _SHOWN_INDICES),
            Column("Cause"): one_line(group.cause),
            Column("Where"): one_line(f"{group.where.place}: {group.where.source}", 100) if group.where else "",
            Column("First file", "code"): one_line(group.file, 100),
        }
