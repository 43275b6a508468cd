"""A whole record without its secrets. All that is saved or exported passes through here."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from dlmagic.record import secrets
from dlmagic.record.secrets import is_secret_name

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
    found = {*others, *(text for name, text in os.environ.items() if secrets.is_secret_variable(name))}
    strings: set[tuple[str, bool]] = set()
    _map_strings(value, lambda *string: strings.add(string))
    for text, named_secret in strings:
        found |= {text.strip("'\"")} if named_secret else secrets.values_in(text)
    distinct = (text for text in found if len(text) < 4096 and _DISTINCT.fullmatch(text) and secrets.MASK not in text)
    longest_first = sorted(distinct, key=lambda text: (-len(text), text))[:_MOST_KNOWN]
    return [text for text in longest_first if not (text.startswith("/") and os.path.exists(text))]


def redacted(value: T, known: list[str]) -> T:
    """A copy of a dataclass, or of plain data, with every string masked."""
    mask = functools.cache(lambda text: _masked(text, known))  # most strings come many times
    return _map_strings(value, lambda text, named: secrets.MASK if named and text not in _HARMLESS else mask(text))


def _masked(text: str, known: list[str]) -> str:
    text = secrets.mask(text)
    plain = COLOUR.sub("", text)  # a colour code may sit between a secret and its name
    if plain != text and (masked := secrets.mask(plain)) != plain:
        text = masked
    for secret in known:
        text = text.replace(secret, secrets.MASK)
    return text


def _map_strings(item: Any, change: Callable[[str, bool], Any], named_secret: bool = False) -> Any:
    """A copy with `change(text, whether its key is a secret's name)` in place of each string."""
    if isinstance(item, str):
        return change(item, named_secret)
    if isinstance(item, list | tuple):
        return [_map_strings(each, change, named_secret) for each in item]
    if isinstance(item, dict):
        return {_map_strings(k, change): _map_strings(v, change, is_secret_name(str(k))) for k, v in item.items()}
    # Thumbnails stay as they are: base64 can look like anything, and an image with a part masked is broken.
    names = [name for name in getattr(item, "__dataclass_fields__", ()) if name != "thumbnails"]
    return dataclasses.replace(item, **{n: _map_strings(getattr(item, n), change) for n in names}) if names else item
