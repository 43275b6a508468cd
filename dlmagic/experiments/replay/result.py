"""What %dlreplay returns when it has no error to raise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from dlmagic.record.faults import Frame, format_frames
from dlmagic.view.report import Block, Headline, Listing, Report


@dataclass(repr=False)
class Replay(Report):
    recurred: bool
    sentence: str
    notes: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # where the subprocess died or stalled
    batch: Any = None  # what the fetch returned, if it succeeded in the kernel

    def _headline(self) -> Headline:
        return Headline(*(("Recurred", "bad") if self.recurred else ("No failure", "quiet")), self.sentence)

    def _blocks(self) -> list[Block]:
        first = next((n for n, frame in enumerate(self.frames) if frame.user and frame.function != "<module>"), 0)
        return [*([Listing(format_frames(self.frames[first:]).rstrip())] if self.frames else []), *self.notes]
