"""Masking of secrets in text, because reports get shared."""

from __future__ import annotations

import re

from dlmagic.record.secrets import shapes, values
from dlmagic.record.secrets.names import is_secret_name

__all__ = ["MASK", "is_secret_name", "mask", "values_in"]

MASK = "***"
_MAY_HOLD_ONE = re.compile(r"[:=( ]|[\w-]{15}|ya29")
_PASSES = 4  # masking one secret can change how its neighbour reads


def mask(text: str) -> str:
    """Hide what looks like a secret. Python stays valid, and masking again changes nothing."""
    for _ in range(_PASSES):
        parts, done = [], 0
        for start, end, needs_quotes in _places(text):
            if start >= done:
                quote = "" if not needs_quotes else "'" if text.startswith('"', end) else '"'
                parts += [text[done:start], quote, MASK, quote]
            done = max(done, end)
        text, before = "".join(parts) + text[done:], text
        if text == before:
            break
    return text


def values_in(text: str) -> set[str]:
    """What `mask` would hide, and of a user with a password or a scheme with a token, the second part too."""
    found = {text[start:end] for start, end, _ in _places(text)}
    return found | {value.partition(joint)[2] for value in found for joint in ": "}


def _places(text: str) -> list[values.Value]:
    if not _MAY_HOLD_ONE.search(text):
        return []
    lowered = text.lower()
    by_form = ((start, end, False) for start, end in shapes.find(text, lowered))
    return sorted([*values.find(text, lowered), *by_form], key=lambda place: (place[0], -place[1]))
