"""Telling steady growth from warm-up."""

from __future__ import annotations

from collections.abc import Sequence

from dlmagic.record.timing import Gauge

Series = list[tuple[float, float]]


def series(history: Sequence[Gauge], name: str) -> Series:
    """A quantity against the work done, with one point for each amount of work."""
    points = {gauge.done: value for gauge in history if (value := getattr(gauge, name)) is not None}
    return sorted(points.items())


def value_at(points: Series, x: float) -> float:
    for (x0, y0), (x1, y1) in zip(points, points[1:], strict=False):
        if x <= x1:
            return y0 + (y1 - y0) * max(0, x - x0) / ((x1 - x0) or 1)
    return points[-1][1]


def steady_growth(points: Series, share: float = 0.08) -> float:
    """The rise from the first work done to the last, if each quarter has its share of it; else 0."""
    points = [point for point in points if point[0] > 0] or points
    if len(points) < 4:
        return 0
    first, last = points[0][0], points[-1][0]
    values = [value_at(points, first + (last - first) * quarter / 4) for quarter in range(5)]
    rise = values[-1] - values[0]
    return rise if rise > 0 and all(b - a >= share * rise for a, b in zip(values, values[1:], strict=False)) else 0


def still_growing(points: Series) -> float:
    """The rise over the last third of the work, if both halves of that third have some of it; else 0."""
    if len(points) < 3:
        return 0
    last = points[-1][0]
    a, b, c = (value_at(points, last * part) for part in (2 / 3, 5 / 6, 1))
    return c - a if min(b - a, c - b) > 0.1 * (c - a) > 0 else 0
