"""The bottom rows of a terminal, kept for the live table.

The script owns the terminal, and writes to it at any moment. So the rows above the table are made a scrolling
region, as apt does for its progress bar, and each drawing is one write that puts the cursor back.
"""

from __future__ import annotations

import contextlib
import os
import signal

_SAVE, _RESTORE, _DOWN = "\x1b7", "\x1b8", "\x1bD"
_WHOLE_SCREEN, _ERASE_BELOW, _ERASE_LINE = "\x1b[r", "\x1b[J", "\x1b[2K"
_NO_WRAP, _WRAP, _PLAIN = "\x1b[?7l", "\x1b[?7h", "\x1b[0m"
_FEWEST_ROWS = 8


class Footer:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._height = 0
        self._size = (0, 0)
        if hasattr(signal, "SIGTSTP") and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, self._suspend)

    def draw(self, lines: list[str]) -> None:
        with contextlib.suppress(OSError):
            columns, rows = size = os.get_terminal_size(self._fd)
            if rows < _FEWEST_ROWS or not self._in_foreground():
                self.erase()
                return
            lines = ["-" * columns, *lines]
            if len(lines) > rows // 2:
                lines[rows // 2 - 1 :] = [f"and {len(lines) - rows // 2 + 1} more"]
            if len(lines) > self._height or size != self._size:  # it never shrinks, or the text would jump
                self._reserve(len(lines), size)
            lines += [""] * (self._height - len(lines))
            placed = (
                f"\x1b[{row};1H{_ERASE_LINE}{line[:columns]}" for row, line in enumerate(lines, rows - self._height + 1)
            )
            self._write(f"{_SAVE}{_PLAIN}{_NO_WRAP}{''.join(placed)}{_WRAP}{_RESTORE}")

    def erase(self) -> None:
        if self._height:
            self._height = 0
            with contextlib.suppress(OSError):
                self._write(f"{_SAVE}{_WHOLE_SCREEN}{_RESTORE}{_ERASE_BELOW}")

    def _reserve(self, height: int, size: tuple[int, int]) -> None:
        self.erase()
        self._height, self._size = height, size
        self._write(f"{_DOWN * height}\x1b[{height}A{_SAVE}\x1b[1;{size[1] - height}r{_RESTORE}")

    def _in_foreground(self) -> bool:
        return not hasattr(os, "tcgetpgrp") or os.tcgetpgrp(self._fd) == os.getpgrp()

    def _suspend(self, number: int, frame: object) -> None:
        """Handle Ctrl-Z: give the shell its whole screen back, then stop."""
        self.erase()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._suspend)

    def _write(self, codes: str) -> None:
        os.write(self._fd, codes.encode(os.device_encoding(self._fd) or "ascii", "replace"))
