"""Dataclasses to plain JSON data and back, checked against their type hints."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_LARGEST = 2**64
# A number from the user's data. Unlike dlmagic's own counts and times, it may be any finite float.
DataValue = typing.Annotated[float, "any finite"]


class RecordError(ValueError):
    """A file or an event is not what dlmagic writes."""


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return {name: encode(getattr(value, name)) for name in value.__dataclass_fields__}


def decode(cls: type[T], data: Any) -> T:
    """Builds a dataclass from JSON data. Unknown keys are ignored, and absent ones take their defaults."""
    return _decoder(typing.cast(Any, cls))(data)


def field_counts(cls: type, data: Any) -> Iterator[int]:
    """How many fields each object has that decoding would build, those that are left to their defaults included."""
    yield len(_hints(cls))
    for name, part, always in _parts(cls):
        value = data.get(name) if type(data) is dict else None
        for item in value if type(value) is list else [value] if always or value is not None else ():
            yield from field_counts(part, item)


@functools.cache
def _parts(cls: type) -> list[tuple[str, Any, bool]]:
    """The fields that hold dataclasses, and whether they always hold one."""
    return [
        (name, part, part is hint)
        for name, hint in _hints(cls).items()
        for part in (hint, *typing.get_args(hint))
        if dataclasses.is_dataclass(part)
    ]


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {entry.name: hints[entry.name] for entry in dataclasses.fields(cls)}


@functools.cache
def _field_decoders(cls: type) -> dict[str, _Decoder]:
    return {name: _decoder(hint) for name, hint in _hints(cls).items()}


def _expect(data: Any, kind: type, name: str) -> Any:
    if type(data) is not kind:
        raise RecordError(f"expected {name}, found {'null' if data is None else type(data).__name__}")
    return data


def _fields(cls: type, data: Any) -> dict[str, Any]:
    decoders, values = _field_decoders(cls), {}
    for name, value in _expect(data, dict, "an object").items():
        if name in decoders:
            try:
                values[name] = decoders[name](value)
            except RecordError as error:
                raise RecordError(f"{name}: {error}") from None
    return values


def _number(data: Any, kind: type) -> Any:
    if type(data) is not int:
        _expect(data, kind, "a number" if kind is float else "a whole number")
    if not -_LARGEST <= data <= _LARGEST:  # NaN fails this too
        raise RecordError("a number is out of range")
    return data


def _first_fit(options: list[_Decoder], data: Any) -> Any:
    errors = []
    for option in options:
        try:
            return option(data)
        except RecordError as error:
            errors.append(error)
    raise errors[0]


@functools.cache
def _decoder(hint: Any) -> _Decoder:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:  # a later release may have more values, and its records still open
        return _decoder(str)
    if typing.is_typeddict(hint):
        return _decoder(dict[str, Any])
    if hint is Any:
        return lambda data: data
    if origin in (types.UnionType, typing.Union):
        options = [_decoder(arg) for arg in args if arg is not type(None)]
        optional = type(None) in args
        return lambda data: None if data is None and optional else _first_fit(options, data)
    if origin is list:
        item = _decoder(args[0])
        return lambda data: [item(entry) for entry in _expect(data, list, "a list")]
    if origin is dict:
        item = _decoder(args[1])
        return lambda data: {key: item(entry) for key, entry in _expect(data, dict, "an object").items()}
    if hint == DataValue:
        return lambda data: data if type(data) is float and math.isfinite(data) else _number(data, float)
    if hint in (int, float):
        return lambda data: _number(data, hint)
    if hint in (str, bool):
        return lambda data: _expect(data, hint, "text" if hint is str else "true or false")
    return lambda data: hint(**_fields(hint, data))
