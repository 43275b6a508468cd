"""Has a library's code call its transforms through the watcher, and knows their places in their pipelines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

from dlmagic.introspect import code, objects, pipelines
from dlmagic.introspect.walk import Node, Walk
from dlmagic.system.patching import Patches

_ORIGINAL = "_dlmagic_original"
# Calls `function(*args, **kwargs)`, which stands for the member.
Through = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@dataclass
class Member:
    """A callable that a dataset or a pipeline holds."""

    value: Any  # kept, so that its id stays its own
    label: str
    positions: list[int] = field(default_factory=list)  # in its pipeline, which may have it twice
    names: list[str] = field(default_factory=list)  # of all the steps there
    held_at: Node | None = None  # the list of those


def original(callee: Any) -> Any:
    return vars(callee).get(_ORIGINAL, callee) if type(callee) is FunctionType else callee


class Members:
    def __init__(self, through: Through) -> None:
        self.by_id: dict[int, Member] = {}
        self.patches, self._through = Patches(), through
        self._patched: set[type] = set()

    def add_pipeline(self, pipeline: Any, label: str) -> None:
        self.add(Walk({"pipeline": pipeline}), label)
        self.by_id[id(pipeline)] = Member(pipeline, label)
        self.patches.on_undo(functools.partial(self.by_id.__delitem__, id(pipeline)))

    def add(self, walk: Walk, label: str = "") -> None:
        for node, listed, own_label in pipelines.find(walk):
            steps = list(map(original, listed))
            names = list(map(pipelines.name_of, steps))
            for step in steps:
                positions = [n for n, each in enumerate(steps) if each is step]
                self.by_id.setdefault(id(step), Member(step, own_label or label, positions, names, node))
            holder = node.parent.value if node.parent else None
            # The user's own code has sites. A library's class that they have extended does not.
            if not node.user or (pipelines.is_callable_object(holder) and not pipelines.is_users(holder)):
                stand_ins = list(map(self._stand_in, listed))
                if type(node.value) in (list, tuple) and any(
                    a is not b for a, b in zip(stand_ins, listed, strict=True)
                ):
                    replace(node, type(node.value)(stand_ins), self.patches)
        for node in walk.nodes:
            if pipelines.is_dataset(node.value) and _has_library_fetch(type(node.value)):
                for name, value in (objects.instance_dict(node.value) or {}).copy().items():
                    if type(value) in (FunctionType, MethodType, functools.partial) or pipelines.is_callable_object(
                        value
                    ):
                        self.by_id.setdefault(id(value), Member(value, name))
                        _set(vars(node.value), name, self._stand_in(value), self.patches)
            elif type(node.value) is FunctionType and not node.user and node.parent and pipelines.is_users(node.value):
                self.by_id.setdefault(id(node.value), Member(node.value, node.name))
                replace(node, self._stand_in(node.value), self.patches)

    def _stand_in(self, value: Any) -> Any:
        """An object stays itself, since its library may ask what it is, and its class is patched."""
        if original(value) is not value:
            return value
        if pipelines.is_callable_object(value):
            if type(value) not in self._patched:
                self._patched.add(type(value))
                self.patches.on_undo(functools.partial(self._patched.discard, type(value)))
                self.patches.wrap(type(value), "__call__", self._on_call)
            return value

        @functools.wraps(value, updated=())
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return self._through(value, value, args, kwargs)

        vars(stand_in)[_ORIGINAL] = value
        return stand_in

    def _on_call(self, call: Callable[..., Any], step: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(step) not in self.by_id:
            return call(step, *args, **kwargs)
        return self._through(step, functools.partial(call, step), args, kwargs)


def _has_library_fetch(cls: type) -> bool:
    own = (base for base in cls.__mro__ if "__getitem__" in vars(base) or "__iter__" in vars(base))
    return any(not code.is_user_class(base) and code.module_of(base) != "torch.utils.data.dataset" for base in own)


def replace(node: Node, value: Any, patches: Patches) -> None:
    """Put the value wherever the node's holder has the node's."""
    holder = node.parent.value if node.parent else None
    if node.parent and type(holder) is tuple:
        return replace(node.parent, tuple(value if each is node.value else each for each in holder), patches)
    store = holder if isinstance(holder, list | dict) else objects.instance_dict(holder)
    for key, held in objects.items(store, 256) if isinstance(store, list | dict) else ():
        if held is node.value:
            _set(store, key, value, patches)


def _set(store: Any, key: Any, value: Any, patches: Patches) -> None:
    before, store[key] = store[key], value
    patches.on_undo(
        lambda: store.__setitem__(key, before) if dict(objects.items(store, 256)).get(key) is value else None
    )
