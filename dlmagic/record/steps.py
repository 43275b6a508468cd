"""The steps that make a sample."""

from __future__ import annotations

from dataclasses import dataclass, field

from dlmagic import wording
from dlmagic.record.faults import Frame
from dlmagic.record.samples import Drawing


@dataclass
class Step:
    """A transform, or another call or operation on the way from the file to the batch."""

    name: str = ""
    given: str = ""
    before: list[str] = field(default_factory=list)  # the steps ahead of it in its pipeline
    after: list[str] = field(default_factory=list)
    count: int = 0  # of all the steps there
    caller: str = ""  # the library's line that called it, if it was not the user's
    gave: str = ""
    uneven_size_fix: str = ""  # from its adapter
    holder: str = ""  # the name of its pipeline
    module: str = ""  # of its class or function
    settings: str = ""  # its name with its arguments
    seconds: float = 0.0
    calls: int = 0
    error: str | None = None
    files: list[str] = field(default_factory=list)
    where: Frame | None = None  # the user's line that raised, or else that called it
    # For each aspect of its input, such as its dtype or its channels, the earlier step that made it so.
    made_by: dict[str, str] = field(default_factory=dict)
    is_own_code: bool = False  # it is what `name` did besides calling other steps
    drawings: list[Drawing] = field(default_factory=list, repr=False)  # of what it gave
    given_drawings: list[Drawing] = field(default_factory=list, repr=False)  # unless an earlier step has those

    @property
    def place_in_pipeline(self) -> str:
        """To follow its name."""
        return f", step {len(self.before) + 1} of {self.holder or self.count}" if self.count > 1 else ""

    @property
    def input(self) -> str:
        return self.given

    @property
    def output(self) -> str:
        return self.gave


def origins_in_words(made_by: dict[str, str]) -> str:
    """Such as "its size from Resize, and its type and dtype from ToTensor"."""
    groups = wording.alike(made_by, made_by.get)
    parts = [f"its {wording.listed(aspects, 6)} from {made_by[aspects[0]]}" for aspects in groups]
    return ", and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
