"""A top-level await in a cell that runs in the kernel, whose event loop is busy running the magic."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any


def run_on_the_running_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Not on a new loop: the notebook's tasks, sessions and queues are tied to this one."""
    loop: Any = asyncio.get_running_loop()
    outer, scheduled = asyncio.current_task(), len(loop._ready)
    if outer:
        asyncio.tasks._leave_task(loop, outer)
    task, interrupt = loop.create_task(coroutine), None
    try:
        while not task.done():
            try:
                loop._run_once()
            except KeyboardInterrupt as error:
                interrupt = error
                task.cancel()
    finally:
        if outer:
            asyncio.tasks._enter_task(loop, outer)
        while len(loop._ready) < scheduled:  # the turn of the loop that called us has counted them already
            loop.call_soon(int)
    if interrupt:
        raise interrupt
    return task.result()
