"""Getting the GIL at an arbitrary moment, so that stack samples show where the time really goes.

A thread that asks for the GIL gets it at the next call that releases it, unless 5 ms pass first. So samples would
blame a quick read or tensor operation for the slow Python code before it.
"""

from __future__ import annotations

import math
import os
import sys
import time

_BRIEF = 50e-6
_LONGEST_PAUSE = 0.008
_EVENLY_SPREAD = 0.618034  # and no random number is drawn
_usual: list[float] = []


def wait_for_a_fair_moment(turn: int) -> None:
    if _usual:  # another watch's thread is at it
        return
    _usual.append(sys.getswitchinterval())
    sys.setswitchinterval(_BRIEF)
    try:
        time.sleep(_LONGEST_PAUSE * (turn * _EVENLY_SPREAD % 1))
    finally:
        _restore()


def _restore() -> None:
    if _usual and math.isclose(sys.getswitchinterval(), _BRIEF, abs_tol=2e-6):  # else the user has set it meanwhile
        sys.setswitchinterval(_usual[0] + 1e-7)  # it is cut down to whole microseconds
    _usual.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
