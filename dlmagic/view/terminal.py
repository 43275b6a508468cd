"""What a terminal would show for a stream: colours, and lines redrawn by progress bars."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from dlmagic.record.secrets import mask
from dlmagic.view.safe import UNPRINTABLE

_CONTROL = re.compile(
    r"\x1b\[(?P<arguments>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # window titles, links, clipboard writes
    r"|\x1b[ -/]*[0-~]?"
    r"|[\r\n\b]"
)
_FARTHEST_COLUMN = 500  # that a cursor movement reaches, so a few bytes cannot ask for a huge line
# Mid tones, which read on a light page and on a dark one. Black and white take the page's own text colour.
_BASIC = ("", "#e5484d", "#2b9a4e", "#b8860b", "#3b82f6", "#c252d6", "#129aa8", "")
_CUBE = (0, 95, 135, 175, 215, 255)
_PLAIN = dict.fromkeys(("color", "background-color", "font-weight", "opacity", "font-style", "text-decoration"), "")
# The CSS that each number of an `ESC [ ... m` sequence sets, colours aside.
_SWITCHES = {
    0: _PLAIN,
    1: {"font-weight": "bold"},
    2: {"opacity": "0.7"},
    3: {"font-style": "italic"},
    4: {"text-decoration": "underline"},
    22: {"font-weight": "", "opacity": ""},
    23: {"font-style": ""},
    24: {"text-decoration": ""},
}


class Span(NamedTuple):
    text: str
    css: str = ""


Line = list[Span]


class _Screen:
    def __init__(self, stream: str) -> None:
        self.rows: list[list[tuple[str, str]]] = [[]]  # each character with its CSS
        self.row = self.column = 0
        self.style, self.css, position = dict(_PLAIN), "", 0
        for match in _CONTROL.finditer(stream):
            self._write(stream[position : match.start()])
            self._obey(match["command"] or match[0], match["arguments"] or "")
            position = match.end()
        self._write(stream[position:])

    def _write(self, text: str) -> None:
        text = UNPRINTABLE.sub("", text)
        if text:
            cells = self.rows[self.row]
            cells += [(" ", "")] * (self.column - len(cells))
            cells[self.column : self.column + len(text)] = zip(text, itertools.repeat(self.css))
            self.column += len(text)

    def _obey(self, command: str, arguments: str) -> None:
        """Apply a control character, or the last letter of an escape sequence."""
        numbers = [int(part[:6]) if part.isdigit() else 0 for part in re.split("[;:]", arguments)]
        steps, cells = numbers[0] or 1, self.rows[self.row]
        if command == "\n" and cells is self.rows[-1]:
            self.rows.append([])
        if command == "m":
            self._restyle(iter(numbers))
        elif command == "K" and numbers[0] == 1:
            cells[: self.column + 1] = [(" ", "")] * min(len(cells), self.column + 1)
        elif command == "K":
            del cells[self.column if numbers[0] == 0 else 0 :]
        elif command in "AF":
            self.row = max(0, self.row - steps)
        elif command in "BE\n":
            self.row = min(len(self.rows) - 1, self.row + steps)
        elif command == "C":
            self.column = max(self.column, min(self.column + steps, _FARTHEST_COLUMN))
        elif command in "D\b":
            self.column = max(0, self.column - steps)
        elif command == "G":
            self.column = min(steps - 1, _FARTHEST_COLUMN)
        if command in "EF\r\n":
            self.column = 0

    def _restyle(self, codes: Iterator[int]) -> None:
        for code in codes:
            if code // 10 in (3, 9):
                self.style["color"] = _colour(code, codes)
            elif code // 10 in (4, 10):
                colour = _colour(code, codes)
                self.style["background-color"] = colour and f"{colour}55"  # translucent, so any text stays legible
            else:
                self.style |= _SWITCHES.get(code, {})
        self.css = ";".join(f"{name}:{value}" for name, value in self.style.items() if value)


def _colour(code: int, following: Iterator[int]) -> str:
    """The colour that a code sets. 38 and 48 take it from the numbers that follow: an index, or red, green and blue."""
    if code not in (38, 48):
        return _BASIC[code % 10] if code % 10 < 8 else ""
    if next(following, 0) != 5:
        channels = [next(following, 0) for _ in "rgb"]
    elif (index := next(following, 0)) < 16:
        return _BASIC[index % 8]
    elif index < 232:
        channels = [_CUBE[(index - 16) // step % 6] for step in (36, 6, 1)]
    else:
        channels = [8 + 10 * (index - 232)] * 3
    return "#" + "".join(f"{min(channel, 255):02x}" for channel in channels)


def emulate(stream: str) -> list[Line]:
    """The lines left on the screen, secrets masked. Codes that clear the screen are ignored: they hide evidence."""
    if UNPRINTABLE.search(stream):
        lines = [_spans(cells) for cells in _Screen(stream).rows]
    else:
        lines = [[Span(line)] if line else [] for line in mask(stream).split("\n")]
    while lines and not plain(lines[-1]).strip():
        lines.pop()
    return lines


def plain(line: Line) -> str:
    return "".join(span.text for span in line)


def _spans(cells: list[tuple[str, str]]) -> Line:
    runs = itertools.groupby(cells, key=lambda cell: cell[1])
    line = [Span("".join(character for character, _ in run), css) for css, run in runs]
    # Masking looks at the whole line, because a colour code may sit between a secret and its name.
    text = plain(line)
    masked = mask(text)
    return line if masked == text else [Span(masked)]
