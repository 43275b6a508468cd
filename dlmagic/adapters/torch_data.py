"""torch's own wrappers of datasets."""

from __future__ import annotations

import bisect
from typing import Any

from dlmagic.adapters.base import Adapter, Inner


class Subset(Adapter):
    classes = ("torch.utils.data.Subset",)

    def inner(self, dataset: Any, index: int) -> Inner | None:
        stored = vars(dataset)
        return Inner(stored["dataset"], ".dataset", index, stored["indices"]) if "indices" in stored else None


class ConcatDataset(Adapter):
    classes = ("torch.utils.data.ConcatDataset",)

    def inner(self, dataset: Any, index: int) -> Inner | None:
        datasets, ends = vars(dataset)["datasets"], vars(dataset)["cumulative_sizes"]
        if not 0 <= index < ends[-1]:
            return None
        part = bisect.bisect_right(ends, index)
        return Inner(datasets[part], f".datasets[{part}]", index - ends[part - 1] if part else index)
