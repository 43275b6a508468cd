"""Pictures of a sample's parts, for a trace and for the panel. What a part is, is judged by its shape and values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from dlmagic.introspect import arrays, code, layout, objects
from dlmagic.introspect.drawing import images, raster
from dlmagic.introspect.drawing.aids import Aids
from dlmagic.record import secrets
from dlmagic.record.samples import Drawing

_SHORTEST_SIGNAL, _LONGEST_LIST = 64, 1 << 16
_MOST_TOKENS, _MOST_TEXT = 64, 240
_NOT_TOKENS = re.compile(r"mask|type|position|offset|length|tag|box|size|shape|class|categor", re.IGNORECASE)


def draw(parts: layout.Parts, side: int, aids: Aids) -> list[Drawing]:
    """An image's longer side is `side` pixels. Masks and boxes go over the first image."""
    with np.errstate(all="ignore"):
        held = {path: array for path, part in parts if (array := _numbers(part, aids)) is not None and array.size}
        drawings = list(_images(held, dict(parts), side, aids))
        for path, array in held.items():  # what the images have left
            if drawing := _signal(path, array, side) or _tokens(path, array, aids):
                drawings.append(drawing)
        return drawings


def _numbers(part: Any, aids: Aids) -> Any:
    if arrays.is_array(part):
        array = arrays.numbers(part)
    elif type(part) is list and part:
        is_boxes = all(type(row) in (list, tuple) and len(row) in (4, 5) for row in part[:64])  # the fifth is a label
        rows = [row[:4] for row in part[:64]] if is_boxes else [part[:_LONGEST_LIST]]
        is_plain = all({*map(type, row)} <= {int, float} for row in rows)
        array = None if not is_plain else np.array(rows, float) if is_boxes else np.array(rows[0])
    else:
        array = code.adapter_for(type(part)).pixels(part, aids.may_read)
    return array if array is not None and array.dtype.kind in "biuf" else None


def _images(held: dict[str, Any], parts: dict[str, Any], side: int, aids: Aids) -> Iterator[Drawing]:
    """Takes what it draws out of `held`."""
    planes = {path: plane for path, array in held.items() if (plane := images.plane_of(array))}
    for path in sorted(planes, key=lambda path: images.labels_of(planes[path], 32) is not None)[:4]:
        if held.pop(path, None) is None:
            continue
        plane = planes[path]
        canvas, notes = images.colours_of(plane, side, aids)
        for other, array in list(held.items()):
            if (labels := images.mask_for(plane, array, side)) is not None:
                raster.tint(canvas, labels)
                notes.append(f"{other} as a mask")
            elif boxes := images.boxes_for(plane, array, code.adapter_for(type(parts[other])).box_format(parts[other])):
                raster.frame(canvas, boxes.corners)
                notes.append(f"{other} read as {boxes.format}")
            else:
                continue
            del held[other]
        yield Drawing(path, raster.png(canvas), caption="; ".join(filter(None, [plane.note, *notes])))


def _signal(path: str, array: Any, side: int) -> Drawing | None:
    channels = array.reshape(1, -1) if array.ndim == 1 else array.T if array.shape[:1] > array.shape[1:] else array
    is_sampled = array.dtype.kind == "f" or array.dtype == np.int16
    if not is_sampled or channels.ndim != 2 or channels.shape[1] < _SHORTEST_SIGNAL:
        return None
    caption = f"channel 0 of {len(channels)}" * (len(channels) > 1)
    return Drawing(path, raster.png(raster.line(channels[0], 2 * side, side)), caption=caption)


def _tokens(path: str, array: Any, aids: Aids) -> Drawing | None:
    if not aids.decode or array.dtype.kind not in "iu" or array.size != max(array.shape, default=0) or array.size < 3:
        return None
    ids = [each for each in array.reshape(-1)[:_MOST_TOKENS].tolist() if each >= 0]  # a loss ignores the others
    if _NOT_TOKENS.search(path) or len(set(ids)) < 3 or not (text := aids.decode(ids)):
        return None
    is_cut = array.size > _MOST_TOKENS or len(text) > _MOST_TEXT
    return Drawing(path, text=secrets.mask(text)[:_MOST_TEXT] + " ..." * is_cut, caption=f"decoded by {aids.decoder}")


def sample_of(batch: layout.Parts, position: int, size: int) -> layout.Parts:
    """One sample's parts, under the paths of the batch's. A batch may be stacked, or hold lists of samples."""
    parts: layout.Parts = []
    listed: tuple[str, ...] = ()
    for path, part in batch:
        if path.startswith(listed):
            continue
        if arrays.is_array(part) and arrays.shape_of(part)[:1] == [size]:
            if (array := arrays.numbers(part)) is not None:
                parts.append((path, array[position, ...]))
        elif type(part) in (list, tuple) and len(part) == size and not _is_stacked(part, size):
            listed += (f"{path}[",)
            parts += [(f"{path}[i]{inner}", each) for inner, each in layout.flatten(part[position])]
    return parts


def _is_stacked(items: Any, size: int) -> bool:
    """Whether they are the fields of a batch, which by chance are as many as its samples."""
    return all(arrays.is_array(each) and arrays.shape_of(each)[:1] == [size] for _, each in objects.items(items, 8))
