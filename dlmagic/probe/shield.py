"""Keeps the probe's own errors out of the user's program."""

from __future__ import annotations

import errno
import signal
import traceback
from types import TracebackType

from dlmagic.probe.channel import Channel
from dlmagic.record.model import internal_error

_STARVED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)


class Shield:
    """A context in which an exception becomes a note."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._reported = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or _from_signal_handler(trace):
            return False
        starved = isinstance(error, MemoryError | RecursionError) or getattr(error, "errno", None) in _STARVED
        if not starved and self._reported < 3:
            self._reported += 1
            self.channel.send("note", note=internal_error("A check", error))
        return True


def _from_signal_handler(trace: TracebackType | None) -> bool:
    """torch raises "worker is killed" from its SIGCHLD handler, in whatever code happens to be running."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals() if number < signal.NSIG)
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(trace))
