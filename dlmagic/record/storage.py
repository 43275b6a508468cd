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
# Parsed, `{}` takes twenty times its size. These are more than dlmagic can write in MAX_BYTES.
MAX_COUNTS = {"objects": 1_000_000, "lists": 4_000_000, "values": 12_000_000}
_MARKS = {"objects": "{", "lists": "[", "values": ","}
_PIECE = 1 << 20


class NotARecord(RecordError):
    """The file is valid JSON, and something other than a record."""


def write(file: str | os.PathLike[str], data: dict[str, Any]) -> None:
    write_text(file, json.dumps(data, separators=(",", ":"), allow_nan=False))


def is_stream(file: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device or a descriptor such as /dev/stdout, which cannot be replaced."""
    path = os.path.abspath(os.path.expanduser(file))
    special = path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")) or not os.path.isfile(path)
    return special and os.path.exists(path) and not os.path.isdir(path)


def write_text(file: str | os.PathLike[str], text: str) -> None:
    """Replace the file in one step, so that a reader or a kill never meets half of it."""
    path = Path(file).expanduser()
    if is_stream(path):
        with path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(text)
        return
    path = Path(os.path.realpath(path))  # a link must not be replaced either
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:40]}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(file: str | os.PathLike[str]) -> dict[str, Any]:
    name, data = os.fspath(file), read_json(file, "record", MAX_BYTES, MAX_DEPTH, MAX_COUNTS)
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise NotARecord(f"{name} is not a dlmagic record: it has no format number")
    if data["format"] > FORMAT:
        raise RecordError(f"{name} has format {data['format']}, and this dlmagic reads up to {FORMAT}: upgrade it")
    if "status" not in data:
        raise NotARecord(f"{name} is not a dlmagic record: it has no status")
    return data


def read_json(
    file: str | os.PathLike[str], what: str, max_bytes: int, max_depth: int, max_counts: dict[str, int]
) -> Any:
    """Parses a JSON file from anyone, within limits on its size, depth and counts."""
    name = os.fspath(file)
    with Path(file).expanduser().open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size  # 0 for a pipe
        raw = stream.read(size or max_bytes + 1) if size <= max_bytes else b""
    if max(size, len(raw)) > max_bytes:
        raise RecordError(f"{name} is over the limit of {max_bytes >> 20} MB for a {what}")
    try:
        text = raw.decode(json.detect_encoding(raw), "surrogatepass")
    except UnicodeDecodeError as error:
        raise RecordError(f"{name} is not a {what}: byte {error.start} is not {error.encoding.upper()} text") from None
    for kind, limit in max_counts.items():
        if text.count(_MARKS[kind]) > limit and _count_outside_strings(text, _MARKS[kind]) > limit:
            raise RecordError(f"{name} is over the limit of {limit:,} {kind} for a {what}")
    too_deep = RecordError(f"{name} is nested deeper than the limit of {max_depth} levels")
    try:
        data = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        reason = f"it is not JSON, or is cut off ({error})" if raw.strip() else "it is empty"
        raise RecordError(f"{name} is not a {what}: {reason}") from None
    if isinstance(data, dict | list) and _deeper_than(data, max_depth):
        raise too_deep
    return data


def _count_outside_strings(text: str, mark: str) -> int:
    """Counts a character in JSON text, piece by piece so as to use little memory."""
    text = text.replace("\\\\", "").replace('\\"', "")
    count = inside = 0
    for start in range(0, len(text), _PIECE):
        parts = text[start : start + _PIECE].split('"')
        count += "".join(parts[inside::2]).count(mark)
        inside = (inside + len(parts) - 1) % 2
    return count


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
