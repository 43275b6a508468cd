"""What the script's interpreter is told."""

from __future__ import annotations

from dataclasses import dataclass, field

from dlmagic.record.options import Options
from dlmagic.transport.events import Invitation


@dataclass
class CodeCell:
    number: int = 0  # the one that Restart and Run All would give it
    source: str = ""
    may_raise: bool = False


@dataclass
class Job:
    kind: str = "script"  # or "module" or "notebook"
    target: str = ""
    args: list[str] = field(default_factory=list)
    cells: list[CodeCell] = field(default_factory=list)
    options: Options = field(default_factory=Options)
    invitation: Invitation = field(default_factory=Invitation)
