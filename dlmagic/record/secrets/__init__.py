"""Masking of secrets in text, because reports get shared."""

from __future__ import annotations

import re

from dlmagic.record.secrets import by_form, by_name
from dlmagic.record.secrets.by_name import is_secret_name, is_secret_variable

__all__ = ["MASK", "is_secret_name", "is_secret_variable", "mask", "values_in"]

MASK = "***"
_MAY_HOLD_ONE = re.compile(r"[:=( ]|[\w-]{15}|ya29")
_PASSES = 4  # masking one secret can change how its neighbour reads


def mask(text: str) -> str:
    """Hide what looks like a secret. Python stays valid, and masking again changes nothing."""
    for _ in range(_PASSES):
        parts, done = [], 0
        for start, end, needs_quotes in _spans(text):
            if start >= done:
                quote = "" if not needs_quotes else "'" if text.startswith('"', end) else '"'
                parts += [text[done:start], quote, MASK, quote]
            done = max(done, end)
        text, before = "".join(parts) + text[done:], text
        if text == before:
            break
    return text


def values_in(text: str) -> set[str]:
    """The texts that `mask` would hide. For "user:password" or "Bearer token", also the second part alone."""
    found = {text[start:end] for start, end, _ in _spans(text)}
    return found | {value.partition(joint)[2] for value in found for joint in ": "}


def _spans(text: str) -> list[by_name.Span]:
    if not _MAY_HOLD_ONE.search(text):
        return []
    lowered = text.lower()
    found = ((start, end, False) for start, end in by_form.find(text, lowered))
    return sorted([*by_name.find(text, lowered), *found], key=lambda span: (span[0], -span[1]))
