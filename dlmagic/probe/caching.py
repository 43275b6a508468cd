"""Facts about a class are worked out once, since the walk asks for them at every object."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(2048)(function)
