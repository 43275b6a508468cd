"""What %dlreplay returns when it has no error to raise."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from dlmagic.record.faults import Frame, format_frames
from dlmagic.view.nodes import Code, Node, Paragraph, Verdict
from dlmagic.view.report import Result


@dataclass(repr=False)
class Replay(Result):
    recurred: bool
    sentence: str
    notes: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # where the subprocess died or stalled
    batch: Any = None  # what the fetch returned, if it succeeded in the kernel

    def _nodes(self) -> list[Node | None]:
        first = next((n for n, frame in enumerate(self.frames) if frame.user and frame.function != "<module>"), 0)
        return [
            Verdict("Recurred", "bad", self.sentence)
            if self.recurred
            else Verdict("No failure", "quiet", self.sentence),
            Code(format_frames(self.frames[first:]).rstrip()) if self.frames else None,
            *map(Paragraph, self.notes),
        ]
