"""Asking for a length only where asking can have no effect."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from dlmagic.probe import code

_HARMLESS = frozenset(
    "len isinstance min max sum abs round divmod ceil floor prod size dim numel hasattr getattr callable "
    "values keys items get setprofile _get_tracing_state _has_torch_function_unary ".split()
)
_MAX_STEPS = 4000


class _Refused(BaseException):
    """Not an Exception, so that the code being stopped does not handle it."""


def quiet_len(value: Any) -> int | None:
    """len(value), or None if `__len__` would store anything, do I/O, wait, loop for long or raise.

    A profile hook sees each call before it runs, and stops at the first that is not known to be harmless.
    """
    if code.lookup(type(value), "__len__") is None or sys.getprofile() or sys.gettrace():
        return None
    steps = 0

    def vet(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal steps
        steps += 1
        if (
            steps > _MAX_STEPS
            or (event == "call" and not code.only_reads(frame.f_code))
            or (event == "c_call" and argument.__name__ not in _HARMLESS and argument is not sys.settrace)
        ):
            raise _Refused
        return vet

    try:
        sys.settrace(vet)  # lines count as steps too, or a loop without calls would never be stopped
        sys.setprofile(vet)
        return len(value)
    except (_Refused, Exception):
        return None
    finally:
        steps = -_MAX_STEPS
        sys.setprofile(None)
        sys.settrace(None)
