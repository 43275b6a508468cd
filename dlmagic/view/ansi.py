"""A terminal's colour codes as CSS."""

from __future__ import annotations

from typing import NamedTuple

# Mid tones, which read on a light page and on a dark one. Black and white take the page's own text colour.
_BASIC = ("", "#e5484d", "#2b9a4e", "#b8860b", "#3b82f6", "#c252d6", "#129aa8", "")
_CUBE = (0, 95, 135, 175, 215, 255)
_SWITCHES = {1: ("bold", True), 2: ("faint", True), 3: ("italic", True), 4: ("underline", True)}
_SWITCHES |= {23: ("italic", False), 24: ("underline", False)}


class Style(NamedTuple):
    colour: str = ""
    background: str = ""
    bold: bool = False
    faint: bool = False
    italic: bool = False
    underline: bool = False

    @property
    def css(self) -> str:
        rules = (
            self.colour and f"color:{self.colour}",
            self.background and f"background-color:{self.background}55",  # translucent, so any text stays legible
            self.bold and "font-weight:bold",
            self.faint and "opacity:0.7",
            self.italic and "font-style:italic",
            self.underline and "text-decoration:underline",
        )
        return ";".join(rule for rule in rules if isinstance(rule, str) and rule)


PLAIN = Style()


def restyle(style: Style, codes: list[int]) -> Style:
    """Apply the numbers of one `ESC [ ... m` sequence."""
    state = style._asdict()
    rest = iter(codes)
    for code in rest:
        if code == 0:
            state = PLAIN._asdict()
        elif code == 22:
            state.update(bold=False, faint=False)
        elif code in _SWITCHES:
            state.update([_SWITCHES[code]])
        elif code // 10 in (3, 4, 9, 10):
            colour = _BASIC[code % 10] if code % 10 < 8 else ""
            if code in (38, 48):
                colour = _indexed(next(rest, 0)) if next(rest, 0) == 5 else _rgb(*(next(rest, 0) for _ in "rgb"))
            state["colour" if code // 10 in (3, 9) else "background"] = colour
    return Style(**state)


def _indexed(number: int) -> str:
    if number < 16:
        return _BASIC[number % 8]
    if number < 232:
        return _rgb(*(_CUBE[(number - 16) // step % 6] for step in (36, 6, 1)))
    return _rgb(*[8 + 10 * (number - 232)] * 3)


def _rgb(*channels: int) -> str:
    return "#" + "".join(f"{min(channel, 255):02x}" for channel in channels)
