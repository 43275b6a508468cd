"""Facts about a class are worked out once in a run, since the walk asks for them at every object."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_caches: list[Any] = []


def per_class(function: F) -> F:
    _caches.append(cached := functools.lru_cache(2048)(function))
    return cast(F, cached)


def forget_classes() -> None:
    """Or a class that the user has deleted would live on, with its data and its open files."""
    for cache in _caches:
        cache.cache_clear()
