"""pandas tables."""

from __future__ import annotations

from typing import Any

from dlmagic.adapters.base import Adapter
from dlmagic.record.faults import Error


class Pandas(Adapter):
    classes = ("pandas.core.generic.NDFrame", "pandas.Index", "pandas.Categorical")
    is_table = True

    def length(self, value: Any) -> int | None:
        return len(value)

    def arrays_in(self, value: Any) -> list[Any]:
        blocks = getattr(vars(value).get("_mgr"), "blocks", ())
        return [getattr(block.values, "_ndarray", block.values) for block in blocks]

    def label_lookup_fix(self, error: Error) -> tuple[str, str] | None:
        advice = "Look rows up with .iloc[...], or renumber the table after a split, filter or dropna():"
        raised_here = any(frame.is_in("/pandas/") for frame in error.frames)
        return (advice, "frame = frame.reset_index(drop=True)") if raised_here else None
