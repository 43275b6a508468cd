"""Numbers and lists as a reader wants them. Unknown values come out empty."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from dlmagic.record.model import Loader
from dlmagic.view.safe import one_line

T = TypeVar("T")

READ_FIRST = "It holds your code and some values, and masking can miss a secret: read it before sharing it."


def count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return ""
    if seconds < 0.0005:
        return "0 s"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 120:
        return f"{whole} s"
    return f"{whole // 60} min {whole % 60} s" if whole < 3600 else f"{whole // 3600:,} h {whole % 3600 // 60} min"


def size(amount: int | None) -> str:
    if amount is None:
        return ""
    for unit, step in (("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10)):
        if amount >= step:
            return f"{amount / step:,.{1 if amount < 10 * step else 0}f} {unit}"
    return f"{amount} B"


def rate(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def percent(part: float | None, whole: float) -> str:
    return f"{part / whole:.0%}" if part is not None and whole > 0 and math.isfinite(part / whole) else ""


def ranges(numbers: Iterable[int]) -> str:
    """[0, 1, 2, 5] as "0-2, 5"."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    parts = [[number for _, number in run] for _, run in runs]
    return ", ".join(f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0]) for part in parts)


def workers_label(ids: Iterable[int]) -> str:
    distinct = set(ids)
    return f"worker{'s' if len(distinct) > 1 else ''} {ranges(distinct)}"


def loader_name(loader: Loader) -> str:
    return one_line(loader.name, 60) or f"loader {loader.id}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def alike(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Items with equal keys together, in order of first appearance, so that each group is said once."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
