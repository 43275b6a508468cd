"""What the user asked of a run."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Options:
    timeout: float | None = None
    workers: int | None = None
    start_method: str | None = None
    max_batches: int | None = None
    keep: list[str] = field(default_factory=list)
    launch: str = "auto"
    no_raise: bool = False
    quiet: bool = False
