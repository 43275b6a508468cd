"""What a terminal would show for a stream: colours, and lines redrawn by progress bars."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from dlmagic.record.secrets import mask
from dlmagic.view.ansi import PLAIN, Style, restyle
from dlmagic.view.safe import UNPRINTABLE

_CONTROL = re.compile(
    r"\x1b\[(?P<arguments>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # window titles, links, clipboard writes
    r"|\x1b[ -/]*[0-~]?"
    r"|[\r\n\b]"
)
_FARTHEST_COLUMN = 500  # that a cursor movement reaches, so a few bytes cannot ask for a huge line


class Span(NamedTuple):
    text: str
    style: Style = PLAIN


Line = list[Span]


class _Screen:
    def __init__(self) -> None:
        self.rows: list[list[tuple[str, Style]]] = [[]]
        self.row = self.column = 0
        self.style = PLAIN

    def write(self, text: str) -> None:
        text = UNPRINTABLE.sub("", text)
        if text:
            cells = self.rows[self.row]
            cells += [(" ", PLAIN)] * (self.column - len(cells))
            cells[self.column : self.column + len(text)] = zip(text, itertools.repeat(self.style))
            self.column += len(text)

    def control(self, character: str) -> None:
        if character == "\n":
            self.row += 1
            if self.row == len(self.rows):
                self.rows.append([])
        if character in ("\r", "\n"):
            self.column = 0
        elif character == "\b":
            self.column = max(0, self.column - 1)

    def command(self, letter: str, arguments: str) -> None:
        numbers = [int(part[:6]) if part.isdigit() else 0 for part in re.split("[;:]", arguments)]
        steps = numbers[0] or 1
        if letter == "m":
            self.style = restyle(self.style, numbers)
        elif letter == "K":
            self._erase(numbers[0])
        elif letter in "AF":
            self.row = max(0, self.row - steps)
        elif letter in "BE":
            self.row = min(len(self.rows) - 1, self.row + steps)
        elif letter == "C":
            self.column = max(self.column, min(self.column + steps, _FARTHEST_COLUMN))
        elif letter == "D":
            self.column = max(0, self.column - steps)
        elif letter == "G":
            self.column = min(steps - 1, _FARTHEST_COLUMN)
        if letter in "EF":
            self.column = 0

    def _erase(self, mode: int) -> None:
        cells = self.rows[self.row]
        if mode == 1:
            cells[: self.column + 1] = [(" ", PLAIN)] * min(len(cells), self.column + 1)
        else:
            del cells[self.column if mode == 0 else 0 :]


def emulate(stream: str) -> list[Line]:
    """The lines left on the screen, secrets masked. Codes that clear the screen are ignored: they hide evidence."""
    if UNPRINTABLE.search(stream):
        lines = [_spans(cells) for cells in _play(stream).rows]
    else:
        lines = [[Span(line)] if line else [] for line in mask(stream).split("\n")]
    while lines and not plain(lines[-1]).strip():
        lines.pop()
    return lines


def plain(line: Line) -> str:
    return "".join(span.text for span in line)


def _play(stream: str) -> _Screen:
    screen, position = _Screen(), 0
    for match in _CONTROL.finditer(stream):
        screen.write(stream[position : match.start()])
        if match["command"]:
            screen.command(match["command"], match["arguments"])
        else:
            screen.control(match[0])
        position = match.end()
    screen.write(stream[position:])
    return screen


def _spans(cells: list[tuple[str, Style]]) -> Line:
    runs = itertools.groupby(cells, key=lambda cell: cell[1])
    line = [Span("".join(character for character, _ in run), style) for style, run in runs]
    # Masking looks at the whole line, because a colour code may sit between a secret and its name.
    text = plain(line)
    masked = mask(text)
    return line if masked == text else [Span(masked)]
