"""What a loader's data is like as a whole, and how it stands to the data that its model was trained on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from dlmagic.record.codec import DataValue
from dlmagic.record.faults import Frame
from dlmagic.record.profiles import Moments, Profile

# The same place in one dataset; the same file; a file with the same bytes; the same values; the same
# main input, whatever its id or label.
Sameness = Literal["index", "file", "copy", "content", "input"]
BY_VALUES: tuple[Sameness, ...] = ("content", "input")


@dataclass
class Target:
    """A field that autograd kept for the loss."""

    path: str = ""
    loss: str = ""  # such as "NllLoss"; empty for a factor in a loss of the user's own
    is_plain: bool = False  # that is the step's only loss, and is given what a layer with weights made
    alike: list[str] = field(default_factory=list)  # other fields that had its values in that step, and may be the one

    @property
    def is_classes(self) -> bool:
        return self.loss.startswith(("Nll", "BinaryCross", "MultiMargin"))


@dataclass
class LabelRuns:
    """A field of whole numbers that seldom changes from one sample to the next."""

    path: str = ""
    values: list[DataValue] = field(default_factory=list)  # in order of first appearance
    counts: list[int] = field(default_factory=list)
    changes: int = 0
    scatter: float = 1.0  # the variance of a value's positions over that of all; 1 / classes ** 2 if they are sorted


@dataclass
class Reach:
    """The indices that a sampler gave in one epoch."""

    drawn: int = 0
    distinct: int = 0
    highest: int = 0
    weights: int | None = None  # how many the sampler has


@dataclass
class Mispairing:
    """Two lists of files whose names match, but not in the order in which the dataset pairs them."""

    lists: list[str] = field(default_factory=list)  # such as "Lesions.images"
    count: int = 0
    of: int = 0
    index: int = 0  # of an example
    files: list[str] = field(default_factory=list)  # its two, and the one that goes with the first
    lengths: list[int] = field(default_factory=list)
    are_sorted: list[bool] = field(default_factory=list)


@dataclass
class Folder:
    path: str = ""
    exists: bool = True
    files: dict[str, int] = field(default_factory=dict)  # by extension
    below: dict[str, int] = field(default_factory=dict)  # the same for its subfolders
    subfolders: list[str] = field(default_factory=list)
    is_partial: bool = False  # the listing was cut short
    other_case: dict[str, str] = field(default_factory=dict)  # by pattern: a file that fits but for letter case


@dataclass
class Emptiness:
    dataset: str = ""  # its type
    length: int | None = None
    holders: list[str] = field(default_factory=list)  # its attributes that are empty
    patterns: list[str] = field(default_factory=list)  # wildcards and extensions that it, or the code for it, names
    folders: list[Folder] = field(default_factory=list)  # likewise
    directory: str = ""  # the current one
    where: Frame | None = None
    listing: str = ""  # the empty list of files for which its own __init__ raised, such as self.files


@dataclass
class Split:
    """One loader's data, as far as comparing it with another's needs."""

    name: str = ""
    loader: int | None = None  # None if an earlier run saw it
    epochs: list[int] = field(default_factory=list)  # those that were looked at
    size: int | None = None  # how many samples it can give
    profiles: list[Profile] = field(default_factory=list)
    targets: list[Target] | None = None  # None if the loss could not be read
    unread: list[str] = field(default_factory=list)  # paths that the loop unpacks and never uses
    class_maps: dict[str, dict[str, int]] = field(default_factory=dict)  # by attribute
    steps: list[str] = field(default_factory=list)  # of its transforms
    held_out: str = ""  # an evaluation loader that was seen to share nothing with it
    model_input: Moments | None = None  # at the first layer with weights, in one step


@dataclass
class Twins:
    """An evaluation sample, and the training sample that is the same."""

    index: int = 0
    trained: int = 0
    file: str = ""
    trained_file: str = ""


@dataclass
class Overlap:
    by: Sameness = "index"
    shared: int = 0  # evaluation samples
    seen: int = 0  # those that could be compared
    trained_shared: int = 0
    trained_seen: int = 0
    equal: int = 0  # shared samples by their values alone
    distinct: int = 0  # different samples among the shared ones
    repeats: float = 0.0  # the share of training samples that have a twin in the training data
    examples: list[Twins] = field(default_factory=list)


@dataclass
class SharedSetting:
    """An attribute that was set through one split, on the dataset that both wrap."""

    dataset: str = ""
    attribute: str = ""
    lines: list[Frame] = field(default_factory=list)  # in order; none if it was only ever set for both
    through: Literal["", "training", "evaluation"] = ""  # the last of them, where that is known
    random_steps: list[str] = field(default_factory=list)


@dataclass
class Contrast:
    """An evaluation pass beside one loader that the same model was trained with."""

    epoch: int = 1
    trained: Split = field(default_factory=Split)
    overlap: Overlap | None = None  # None if they could not be compared
    has_learnt: bool = True  # False for a frozen model, which only ran on the training batches
    shared: SharedSetting | None = None
    same_dataset: str = ""  # the type of a dataset object that both read


@dataclass
class Survey(Split):
    runs: list[LabelRuns] = field(default_factory=list)
    is_time_series: bool = False
    is_accumulated: bool = False  # the weights stayed as they were through a whole epoch of backward calls
    reach: Reach | None = None
    mispairing: Mispairing | None = None
    emptiness: Emptiness | None = None
    contrasts: list[Contrast] = field(default_factory=list)
    of_ranks: list[Profile] = field(default_factory=list)  # in a merged job, those of all its ranks together
