"""Reading and writing the record's file."""

from __future__ import annotations

import json
import os
import threading
from pathlib import Path
from typing import Any

from dlmagic.record.codec import RecordError

FORMAT = 1
MAX_BYTES = 64 << 20
MAX_DEPTH = 64


def write(file: str | os.PathLike[str], data: dict[str, Any]) -> None:
    write_text(file, json.dumps(data, separators=(",", ":"), allow_nan=False))


def write_text(file: str | os.PathLike[str], text: str) -> None:
    """Replace the file in one step, so that a reader or a kill never meets half of it."""
    path = Path(file).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(file: str | os.PathLike[str]) -> dict[str, Any]:
    name = os.fspath(file)
    with Path(file).expanduser().open("rb") as stream:
        raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise RecordError(f"{name} is over the limit of {MAX_BYTES >> 20} MB for a record")
    too_deep = RecordError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        data = json.loads(raw)  # given bytes, it detects the encoding and skips a byte order mark
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise RecordError(f"{name} is not JSON, or is cut off: {error}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1 or "status" not in data:
        raise RecordError(f"{name} is not a dlmagic record: it has no format number and status")
    if data["format"] > FORMAT:
        raise RecordError(f"{name} has format {data['format']}, and this dlmagic reads up to {FORMAT}: upgrade it")
    if _deeper_than(data, MAX_DEPTH):
        raise too_deep
    return data


def _deeper_than(data: Any, limit: int) -> bool:
    level = [data]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
