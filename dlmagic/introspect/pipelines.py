"""Pipelines of transforms, told by their form and not by their library: a list of callables, and what holds one."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple

from dlmagic.introspect import code, frames, objects
from dlmagic.introspect.walk import Node, Walk

_LONGEST = 64
_LONGEST_NAME = 36


class Pipeline(NamedTuple):
    node: Node  # of the list
    steps: list[Any]
    label: str  # what the user calls it, such as "transform"


def steps_in(value: Any) -> list[Any]:
    """The items of a list of callables, or of torch's Sequential or ModuleList; else nothing."""
    if objects.is_a(value, "torch.nn", "Sequential") or objects.is_a(value, "torch.nn", "ModuleList"):
        value = list(objects.attributes(value).get("_modules", {}).values())
    is_list = type(value) in (list, tuple) and len(value) <= _LONGEST and all(map(callable, value))
    return list(value) if is_list and not all(type in type(each).__mro__ for each in value) else []


def steps_held_by(holder: Any) -> list[Any]:
    stored = objects.attributes(holder)
    modules = stored["_modules"].values() if isinstance(stored.get("_modules"), dict) else ()
    return next(filter(None, map(steps_in, (holder, *stored.values(), *modules))), [])


def find(walk: Walk) -> Iterator[Pipeline]:
    for node in walk.nodes:
        if steps := steps_in(node.value):
            named = node
            while named.parent and not named.user and not is_dataset(named.parent.value):
                named = named.parent
            yield Pipeline(node, steps, named.name * bool(named.parent))


def is_dataset(value: Any) -> bool:
    cls = type(value)
    is_sized = code.lookup(cls, "__len__") and type(code.lookup(cls, "__getitem__")) is FunctionType
    looks_it = is_sized and not callable(value) and (code.is_user_class(cls) or cls.__name__.endswith("Dataset"))
    return bool(looks_it) or objects.is_a(value, "torch.utils.data", "Dataset")


def is_callable_object(value: Any) -> bool:
    """As a transform is: an instance of a class that is written in Python."""
    return type(code.lookup(type(value), "__call__")) is FunctionType and type not in type(value).__mro__


def function_behind(step: Any) -> FunctionType | None:
    """The Python function that does its work."""
    if type(step) is functools.partial:
        return function_behind(step.func)
    if is_callable_object(step):
        step = code.lookup(type(step), "forward" if objects.is_a(step, "torch.nn", "Module") else "__call__")
    function = step.__func__ if type(step) is MethodType else step
    return function if type(function) is FunctionType else None


def is_users(step: Any) -> bool:
    function = function_behind(step)
    return function is not None and code.is_user_file(function.__code__.co_filename)


def name_of(step: Any) -> str:
    if type(step) is functools.partial:
        return name_of(step.func)
    if type(step) is FunctionType and step.__name__ == "<lambda>":
        return f"lambda ({frames.place_of(getattr(step, '__wrapped__', step).__code__).place})"
    if type(step) in (FunctionType, MethodType, BuiltinFunctionType) or not is_callable_object(step):
        return str(getattr(step, "__name__", type(step).__name__))
    own = [each for each in objects.attributes(step).values() if type(each) is FunctionType and is_users(each)]
    is_wrapper = len(own) == 1 and not is_users(step) and own[0].__name__ != "<lambda>"  # such as Lambda
    return type(step).__name__ + (f"({own[0].__name__})" if is_wrapper else "")


def name_of_operation(node: ast.AST) -> str:
    """Such as "np.load", ".convert" or "image / 255". Empty for what is no call, subscript or operator."""
    match node:
        case ast.Call(ast.Attribute(attr=name) as callee):
            text = ast.unparse(callee).removeprefix("self.")
            return text if all(map(str.isidentifier, text.split("."))) else f".{name}"
        case ast.Call(callee):
            return shortened(ast.unparse(callee))
        case ast.Subscript(first) | ast.BinOp(first) | ast.Compare(first) | ast.AugAssign(first):
            text, start = ast.unparse(node), ast.unparse(first)
            rest = text.removeprefix(start) if text.startswith(start) else text.removeprefix(f"({start})")
            return shortened(text if len(text) <= _LONGEST_NAME or len(start) < 8 else f"...{rest}")
    return ""


def shortened(text: str, limit: int = _LONGEST_NAME) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
