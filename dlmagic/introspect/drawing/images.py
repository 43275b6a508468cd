"""Finding the image in an array, the colours to show it in, and the masks and boxes that belong to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dlmagic.introspect.drawing import raster
from dlmagic.introspect.drawing.aids import Aids

_SHORTEST_SIDE, _MOST_CHANNELS, _MOST_LABELS = 6, 4, 32
_WIDEST = 4  # a longer strip, such as a spectrogram, is squeezed
_IGNORED = 255  # in a mask, by custom


class Plane(NamedTuple):
    pixels: Any  # height, width, and 1 or 3 channels
    note: str = ""  # which part of the array it is


class Boxes(NamedTuple):
    corners: Any  # a row of left, top, right and bottom for each, as shares of the image
    format: str


def plane_of(array: Any) -> Plane | None:
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if not 2 <= array.ndim <= 4 or sorted(array.shape)[-2] < _SHORTEST_SIDE:
        return None
    if array.ndim == 2:
        return Plane(array[..., None])
    ends = [axis for axis in (0, array.ndim - 1) if array.shape[axis] <= _MOST_CHANNELS]
    if array.ndim == 3 and ends:
        pixels = np.moveaxis(array, ends[0], -1)
        count = pixels.shape[2]
        is_colour = count == 3 or (count == 4 and array.dtype == np.uint8)
        return Plane(pixels[..., : 3 if is_colour else 1], f"channel 0 of {count}" * (count > 1 and not is_colour))
    # Of a volume or a clip, the axis that is not the channels' and is unlike the other two.
    axes = [axis for axis in range(array.ndim) if array.ndim == 3 or axis not in ends[:1]]
    if array.ndim == 4 and array.shape[1] in (1, 3):
        axes = [0, 2, 3]
    axis = axes[2] if array.shape[axes[0]] == array.shape[axes[1]] != array.shape[axes[2]] else axes[0]
    inner = plane_of(array[(slice(None),) * axis + (array.shape[axis] // 2,)])
    note = f"middle slice of {array.shape[axis]}"
    return inner and Plane(inner.pixels, ", ".join(filter(None, [note, inner.note])))


def _resampled(pixels: Any, side: int, each: int = 1) -> Any:
    """With `each` times as many rows and columns as the picture will have."""
    sizes = pixels.shape[:2]
    counts = (each * max(side // _WIDEST, round(side * size / max(sizes))) for size in sizes)
    spread = (((np.arange(count) + 0.5) * size / count).astype(int) for count, size in zip(counts, sizes, strict=True))
    return pixels[np.ix_(*spread)]


def labels_of(plane: Plane, side: int) -> Any:
    """Its picture as whole numbers, if it has one channel and few values."""
    if plane.pixels.shape[2] != 1:
        return None
    values = _resampled(plane.pixels, side)[..., 0].astype(np.float64)
    distinct = np.unique(values)
    is_whole = len(distinct) <= _MOST_LABELS and np.all(distinct == distinct.round()) and np.isfinite(distinct).all()
    return values.astype(np.int64) if is_whole else None


def colours_of(plane: Plane, side: int, aids: Aids) -> tuple[Any, list[str]]:
    """The picture, and what was done to the values to show them."""
    labels = labels_of(plane, side)
    if labels is not None and 1 < labels[labels != _IGNORED].max(initial=0) < 2 * _MOST_LABELS:
        canvas = np.zeros((*labels.shape, 3), np.uint8)
        raster.tint(canvas, labels, 1.0)
        return canvas, ["a colour for each value"]
    each = 2 if max(plane.pixels.shape) >= 2 * side else 1  # four pixels averaged, or fine detail would be noise
    values, notes = _resampled(plane.pixels, side, each).astype(np.float32), list[str]()
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 0)
    if plane.pixels.dtype == np.uint8 and high > 1:
        values /= 255
    elif low < -0.01 or high > 1.01:
        undone = aids.undo_normalisation(values) if plane.pixels.dtype.kind == "f" else None
        values, how = undone or ((values - low) / ((high - low) or 1), "values stretched")
        notes.append(f"{how} for display")
    values = np.repeat(values.clip(0, 1), 3 // values.shape[2], axis=2)
    if not finite.all():
        values[~finite.all(axis=2)] = 1, 0, 1
        notes.append("NaN and infinity in magenta")
    averaged = sum(values[row::each, column::each] for row in range(each) for column in range(each)) / each**2
    return (np.asarray(averaged) * 255).round().astype(np.uint8), notes


def mask_for(image: Plane, array: Any, side: int) -> Any:
    """The array's labels, if it is a mask of that image: one plane of classes, or a plane for each class or object."""
    size = image.pixels.shape[:2]
    if array.ndim == 3 and len(array) > 1 and array.shape[1:] == size and "slice" not in image.note:
        layers = _resampled(np.moveaxis(array, 0, -1), side)
        is_binary = np.isin(layers, (0, 1, _IGNORED)).all()
        return (layers.argmax(axis=2) + 1) * layers.any(axis=2) if is_binary else None
    plane = plane_of(array)
    return labels_of(plane, side) if plane and plane.pixels.shape[:2] == size else None


def boxes_for(image: Plane, array: Any, known_format: str) -> Boxes | None:
    """The array as boxes, in the format that it declares, or else in the first by which they lie inside the image."""
    if array.ndim != 2 or array.shape[1] != 4 or array.dtype.kind == "b":
        return None
    values = array[:64].astype(np.float64)
    in_shares = array.dtype.kind == "f" and values.max() <= 1
    first, second = np.split(values / (1 if in_shares else image.pixels.shape[1::-1] * 2), 2, axis=1)
    readings = {
        "xyxy": [first, second],
        "xywh": [first, first + second],
        "cxcywh": [first - second / 2, first + second / 2],
    }
    guesses = ["xyxy", "cxcywh", "xywh"] if in_shares else list(readings)
    for name in [known_format] if known_format in readings else guesses:
        corners = np.hstack(readings[name])
        fits = corners.min() >= -0.05 and corners.max() <= 1.05 and np.all(corners[:, 2:] > corners[:, :2])
        if fits or (name == known_format and np.isfinite(corners).all()):
            return Boxes(corners, f"{name} boxes")
    return None
