"""A whole record without its secrets. All that is saved or exported passes through here."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from dlmagic.record import secrets
from dlmagic.record.secrets.names import is_secret_name, is_secret_variable

T = TypeVar("T")

COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# Hiding a word, a number or a path wherever it stands would wreck the report, and give away what the secret is.
_DISTINCT = re.compile(r"(?![~.]|\w:\\)(?=.*[A-Za-z])(?:(?=.*[\d!@#$%^&])[^'\"\\\n]{7,}|[^'\"\\\n]{12,})")
_MOST_KNOWN = 100
_HARMLESS = ("", "None", "True", "False")


def without_secrets(value: T) -> T:
    return redacted(value, known_secrets(value))


def known_secrets(value: Any, others: Iterable[str] = ()) -> list[str]:
    """Values to hide even where nothing marks them: `others`, the environment's, and those recognised in `value`."""
    found = {*others, *(text for name, text in os.environ.items() if is_secret_variable(name))}
    for text, named_secret in set(_strings(value)):
        found |= {text.strip("'\"")} if named_secret else secrets.values_in(text)
    distinct = (text for text in found if len(text) < 4096 and _DISTINCT.fullmatch(text) and secrets.MASK not in text)
    longest_first = sorted(distinct, key=lambda text: (-len(text), text))[:_MOST_KNOWN]
    return [text for text in longest_first if not (text.startswith("/") and os.path.exists(text))]


def redacted(value: T, known: list[str]) -> T:
    """A copy of a dataclass, or of plain data, with every string masked."""
    masked: dict[str, str] = {}  # most strings come many times

    def copy(item: Any, named_secret: bool) -> Any:
        if isinstance(item, str):
            if named_secret and item not in _HARMLESS:
                return secrets.MASK
            if item not in masked:
                masked[item] = _masked(item, known)
            return masked[item]
        if isinstance(item, list | tuple):
            return [copy(each, named_secret) for each in item]
        if isinstance(item, dict):
            return {copy(key, False): copy(each, is_secret_name(str(key))) for key, each in item.items()}
        if fields := _fields(item):
            return dataclasses.replace(item, **{name: copy(each, False) for name, each in fields.items()})
        return item

    return copy(value, False)


def _masked(text: str, known: list[str]) -> str:
    text = secrets.mask(text)
    plain = COLOUR.sub("", text)  # a colour code may sit between a secret and its name
    if plain != text and (masked := secrets.mask(plain)) != plain:
        text = masked
    for secret in known:
        text = text.replace(secret, secrets.MASK)
    return text


def _strings(item: Any, named_secret: bool = False) -> Iterator[tuple[str, bool]]:
    if isinstance(item, str):
        yield item, named_secret
    elif isinstance(item, dict):
        for key, each in item.items():
            yield from _strings(each, is_secret_name(str(key)))
    elif not isinstance(item, int | float | None):
        for each in item if isinstance(item, list | tuple) else _fields(item).values():
            yield from _strings(each, named_secret)


def _fields(item: Any) -> dict[str, Any]:
    """Base64 can look like anything, and an image with a part masked is broken."""
    return {name: getattr(item, name) for name in getattr(item, "__dataclass_fields__", ()) if name != "thumbnails"}
