"""Small pictures of a batch that holds images."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import numpy as np

_SIDE = 48
_COUNT = 4


def of_batch(batch: Any) -> list[str]:
    """Base64 PNGs, or none if the array is not shaped like images."""
    if batch.ndim == 3:
        batch = batch[:, None]
    if batch.ndim != 4 or batch.dtype.kind not in "biuf":
        return []
    if batch.shape[1] in (1, 3, 4) and batch.shape[3] > 4:
        batch = batch.transpose(0, 2, 3, 1)
    height, width, channels = batch.shape[1:]
    if channels not in (1, 3, 4) or min(height, width) < 8 or max(height, width) > 4 * min(height, width):
        return []
    step = -(-max(height, width) // _SIDE)
    return [_png(_to_bytes(image[::step, ::step, :3])) for image in batch[:_COUNT]]


def _to_bytes(image: Any) -> Any:
    with np.errstate(all="ignore"):
        values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
        values -= values.min()
        return np.nan_to_num(values * (255 / (values.max() or 1))).astype(np.uint8)


def _png(image: Any) -> str:
    """Written out here because Pillow is not a dependency."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    height, width, channels = image.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image), 1)
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return base64.b64encode(data).decode()
