"""What finished batches hold: the range of each field, pictures of images, and NaN or infinity."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import numpy as np

from dlmagic.introspect import arrays, layout, objects
from dlmagic.probe.checks.base import Batch, LoaderCheck
from dlmagic.probe.checks.sample_types import form_of
from dlmagic.record.samples import MAX_EXAMPLES, Content, Field, NonFinite, merge_fields
from dlmagic.transport import events

_THUMBNAIL_SIDE = 48
_THUMBNAILS = 4
_PICTURED_LOADERS = 8


class BatchValues(LoaderCheck):
    def __init__(self) -> None:
        self._unsent = Content()
        self._forms: set[tuple[Any, ...]] = set()

    def after_collate(self, batch: Batch, result: Any) -> None:
        epoch, parts = batch.epoch, layout.flatten(result)
        first = epoch.number == epoch.batches == 1
        if ((form := form_of(parts)) not in self._forms and len(self._forms) < 4) or first:
            self._forms.add(form)
            pictures = first and not epoch.share.worker and epoch.invitation.loader < _PICTURED_LOADERS
            merge_fields(self._unsent.batch_fields, [_describe(path, part, pictures) for path, part in parts])
        self._find_non_finite(batch, parts, batch.samples or [result])

    def _find_non_finite(self, batch: Batch, parts: layout.Parts, samples: list[Any]) -> None:
        """Search the batch's parts for NaN and infinity, and if they have any, find the samples that they came from."""
        self._unsent.scanned += len(samples)
        bad = {path: kind for path, part in parts if (kind := arrays.non_finite(part))}
        unseen = layout.role(type(parts[0][1])) == "sequence" and objects.size(parts[0][1]) > 12  # too long to flatten
        if not bad and not unseen:
            return
        clean = {path for path, part in parts if path not in bad and arrays.is_array(part) and not unseen}
        found: dict[str, NonFinite] = {}
        for position, sample in enumerate(samples):
            for path, part in layout.flatten(sample):
                if path not in clean and (kind := arrays.non_finite(part)):
                    entry = found.setdefault(path, NonFinite(path))
                    entry.nan, entry.infinite = entry.nan + (kind == "nan"), entry.infinite + (kind == "inf")
                    entry.examples += [batch.locate(position)] if len(entry.examples) < MAX_EXAMPLES else []
        made = (NonFinite(path, len(samples), 0, [batch.locate(0)], True) for path in bad if bad[path] == "nan")
        self._unsent.merge(Content(non_finite=list(found.values() or made)))

    def report(self, event: events.Fetched) -> None:
        event.content.merge(self._unsent)
        self._unsent = Content()


def _describe(path: str, part: Any, pictures: bool) -> Field:
    entry = Field(path, [layout.variant(part)])
    array = arrays.numbers(part) if arrays.is_array(part) else None
    if array is not None and array.size and array.dtype.kind in "biuf":
        some = array if array.size <= 1 << 18 else array[: max(1, len(array) * (1 << 18) // array.size)]
        finite = some[np.isfinite(some)] if arrays.non_finite(some) else some
        if finite.size:
            entry.low, entry.high = float(finite.min()), float(finite.max())
        entry.thumbnails = _thumbnails(array) if pictures else []
    return entry


def _thumbnails(batch: Any) -> list[str]:
    """Base64 PNGs, or none if the array is not shaped like images."""
    if batch.ndim == 3:
        batch = batch[:, None]
    if batch.ndim != 4:
        return []
    if batch.shape[1] in (1, 3, 4) and batch.shape[3] > 4:
        batch = batch.transpose(0, 2, 3, 1)
    height, width, channels = batch.shape[1:]
    if channels not in (1, 3, 4) or min(height, width) < 8 or max(height, width) > 4 * min(height, width):
        return []
    step = -(-max(height, width) // _THUMBNAIL_SIDE)
    return [_png(_to_bytes(image[::step, ::step, :3])) for image in batch[:_THUMBNAILS]]


def _to_bytes(image: Any) -> Any:
    with np.errstate(all="ignore"):
        values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
        values -= values.min()
        return np.nan_to_num(values * (255 / (values.max() or 1))).astype(np.uint8)


def _png(image: Any) -> str:
    """Encode an image. It is done here because Pillow is not a dependency."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    height, width, channels = image.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image), 1)
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return base64.b64encode(data).decode()
