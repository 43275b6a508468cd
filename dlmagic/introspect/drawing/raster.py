"""Putting pixels on a canvas, and the canvas into a PNG file. Pillow is not a dependency."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import numpy as np

_PALETTE = np.array(
    [(230, 60, 70), (50, 200, 90), (60, 130, 240), (250, 200, 30), (200, 80, 220), (30, 210, 210), (250, 140, 40)]
)
_LINE = 65, 134, 224, 255  # it reads on a light page and on a dark one


def tint(canvas: Any, labels: Any, strength: float = 0.5) -> None:
    """Colour each label but 0."""
    marked = labels != 0
    canvas[marked] = (1 - strength) * canvas[marked] + strength * _PALETTE[(labels[marked] - 1) % len(_PALETTE)]


def frame(canvas: Any, corners: Any) -> None:
    last = np.array(canvas.shape[1::-1] * 2) - 1
    for number, (left, top, right, bottom) in enumerate((corners.clip(0, 1) * last).round().astype(int)):
        colour = _PALETTE[number % len(_PALETTE)]
        canvas[[top, bottom], left : right + 1] = canvas[top : bottom + 1, [left, right]] = colour


def line(signal: Any, width: int, height: int) -> Any:
    """A canvas with no background, on which each column spans the values that fall into it."""
    values = np.nan_to_num(signal[:: len(signal) // (1 << 18) + 1].astype(np.float64), posinf=0, neginf=0)
    if len(values) < width:
        values = np.interp(np.linspace(0, len(values) - 1, width), np.arange(len(values)), values)
    rows = ((values.max() - values) / (np.ptp(values) or np.inf) * (height - 5)).round() + 2
    starts = np.arange(width) * len(rows) // width
    joined = rows[np.maximum(starts - 1, 0)]
    top, bottom = (extreme(extreme.reduceat(rows, starts), joined) for extreme in (np.minimum, np.maximum))
    canvas, row = np.zeros((height, width, 4), np.uint8), np.arange(height)[:, None]
    canvas[(top <= row) & (row <= bottom + 1)] = _LINE
    return canvas


def png(canvas: Any) -> str:
    """In base64."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    height, width, channels = canvas.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 6, 0, 0, 0)
    above = np.concatenate([np.zeros_like(canvas[:1]), canvas[:-1]])  # a row is stored as its change
    rows = zlib.compress(b"".join(b"\2" + row.tobytes() for row in canvas - above), 1)
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return base64.b64encode(data).decode()
