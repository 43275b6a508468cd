"""Looking into the user's objects without running any of their code."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from pathlib import PurePath
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from dlmagic.introspect import arrays, code
from dlmagic.introspect.code import per_class
from dlmagic.record import secrets

SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)


def is_a(value: Any, module: str, name: str) -> bool:
    """isinstance() for a class that may not be imported yet, blind to a faked `__class__`."""
    return getattr(sys.modules.get(module), name, None) in type(value).__mro__


@per_class
def container_base(cls: type) -> Any:
    """The builtin container that `cls` is or extends. Its methods are safe to call where an override is not."""
    return next((base for base in _CONTAINERS if base in cls.__mro__), None)


@per_class
def _storage(cls: type) -> tuple[Any, list[tuple[str, Any]]]:
    holders = (vars(base).get("__dict__") for base in cls.__mro__)
    holder = next((h for h in holders if type(h) in (GetSetDescriptorType, MemberDescriptorType)), None)
    slots = [
        (name, member)
        for base in cls.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and not name.startswith("__")
    ]
    return holder, slots


def instance_dict(value: Any) -> Any:
    holder = _storage(type(value))[0]
    return holder.__get__(value) if holder else None


def attributes(value: Any) -> dict[str, Any]:
    """An instance's `__dict__` and slots."""
    stored, slots = instance_dict(value), _storage(type(value))[1]
    found = {k: v for k, v in list(dict.items(stored)) if type(k) is str} if isinstance(stored, dict) else {}
    for name, member in slots:
        try:
            found[name] = member.__get__(value)
        except AttributeError:
            continue
    return found


def items(value: Any, limit: int) -> list[tuple[Any, Any]]:
    """The first keys or positions of a container, with their values."""
    base = container_base(type(value))
    try:
        return list(itertools.islice(dict.items(value) if base is dict else enumerate(base.__iter__(value)), limit))
    except RuntimeError:  # another thread changed it
        return []


def item_steps(value: Any, limit: int, bases: tuple[type, ...] = _CONTAINERS) -> list[tuple[str, Any]]:
    """If it is one of these containers: its first items, each with the step to it, such as ['train']."""
    entries = items(value, limit) if container_base(type(value)) in bases else []
    return [(f"[{brief(key)}]", item) for key, item in entries]


def attribute_steps(value: Any) -> list[tuple[str, Any]]:
    return [(f".{name}", item) for name, item in attributes(value).items()]


def size(value: Any) -> int:
    return int(container_base(type(value)).__len__(value))


def brief(value: Any, name: str = "", depth: int = 2) -> str:
    """A short repr that is safe to take and to share."""
    cls = type(value)
    if name and secrets.is_secret_name(name) and cls not in (bool, type(None)):
        return secrets.MASK
    if cls in (str, bytes):
        text = secrets.mask(repr(value[:400]))
        return text if len(text) <= 160 else f"{text[:160]}... ({len(value):,} long)"
    if cls is range:
        return repr(value) if max(map(abs, (value.start, value.stop, value.step))) < 2**256 else "<a huge range>"
    if cls in SCALARS:
        return "<a huge int>" if cls is int and value.bit_length() > 256 else repr(value)
    if arrays.is_array(value):
        return arrays.summary(value)
    if arrays.is_numpy_scalar(value):
        return brief(value.item(), depth=0)
    if PurePath in cls.__mro__:
        return f"{cls.__name__}({brief(PurePath.__str__(value))})"
    if base := container_base(cls):
        return _brief_container(value, base, depth)
    if cls is type(brief):
        return f"<function {value.__qualname__}>"
    return f"<{cls.__name__}>"


def _brief_container(value: Any, base: Any, depth: int) -> str:
    count = size(value)
    if not depth and count:
        return f"<{type(value).__name__} of {count:,}>"
    shown = [
        f"{brief(key, depth=0)}: {brief(item, key if type(key) is str else '', depth - 1)}"
        if base is dict
        else brief(item, depth=depth - 1)
        for key, item in items(value, 5)
    ]
    text = ", ".join(shown)[:240] + (f", ... {count:,} in all" if count > len(shown) else "")
    text += "," * (base is tuple and count == 1)
    return {list: "[{}]", tuple: "({})", deque: "deque([{}])"}.get(base, "{{{}}}").format(text)


def text_of(value: Any) -> str:
    """A string or a path as a plain string; empty for anything else."""
    if type(value) is str:
        return value
    bases = type(value).__mro__
    return PurePath.__str__(value) if PurePath in bases else str.__str__(value) if str in bases else ""


def estimate_bytes(value: Any, depth: int = 3) -> int:
    """Memory that a value holds, judged from a few of its items."""
    if arrays.is_array(value):
        return arrays.held_bytes(value)
    if type(value) in SCALARS:
        return sys.getsizeof(value)
    if base := container_base(type(value)):
        some = [item for _, item in items(value, 8)] if depth else []
        each = sum(estimate_bytes(item, depth - 1) for item in some) / len(some) if some else 0
        return int(base.__sizeof__(value) + each * size(value))
    inner = attributes(value) if depth and code.module_of(type(value)) != "builtins" else {}
    return 56 + (estimate_bytes(inner, depth - 1) if inner else 0)
