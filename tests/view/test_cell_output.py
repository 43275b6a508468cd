"""Where the panel goes among the outputs of a cell that clears them."""

import random
from types import SimpleNamespace

import pytest

from dlmagic.view import cell_output
from dlmagic.view.cell_output import BLANK, CellOutput

PARENT = {"msg_id": "cell"}
PANEL = {"text/plain": "panel"}


class Cell:
    """Stands for the kernel's session, and keeps the outputs as a page would."""

    def __init__(self, monkeypatch):
        self.now, self.page, self.displays_sent = 0.0, [], 0
        monkeypatch.setattr(cell_output, "time", SimpleNamespace(monotonic=lambda: self.now))
        publisher = SimpleNamespace(session=self, parent_header=PARENT, pub_socket=None)
        self.output = CellOutput(SimpleNamespace(display_pub=publisher), reserve=True)
        self.output.show(BLANK, PANEL)

    def send(self, socket, kind, content, parent):
        if kind == "clear_output":
            self.page.clear()
        elif kind == "stream":
            self.page.append(content["text"])
        elif content["data"] == PANEL:
            self.page.append("<panel>")
        self.displays_sent += kind == "display_data"

    def frame(self, *timed_texts, wait=True):
        self.send(None, "clear_output", {"wait": wait}, PARENT)
        for seconds, text in timed_texts:
            self.now += seconds
            self.send(None, "stream", {"text": text}, PARENT)
        return "".join(self.page)


@pytest.fixture
def cell(monkeypatch):
    return Cell(monkeypatch)


@pytest.mark.parametrize("wait", [True, False])
def test_frames_that_arrive_together_each_have_the_panel_above(cell, wait):
    """A kernel sends prints on a timer, so a slow loop's frames can come close together too."""
    for seconds in [0.2, 0.001, 0.001, 0.6, 0.001] * 4:
        assert cell.frame((seconds, "step"), (0, " 1\n"), wait=wait) == "<panel>step 1\n"


def test_a_loop_that_clears_without_pause_does_not_flood_the_server(cell):
    for _ in range(10_000):
        cell.frame((0.001, "step\n"))
    assert 0 < cell.displays_sent / cell.now < 110


@pytest.mark.parametrize("seed", range(5))
def test_a_panel_that_comes_late_does_not_cut_a_line_in_two(cell, seed):
    rng, pages = random.Random(seed), set()
    for _ in range(2000):
        pages.add(cell.frame(*((rng.expovariate(500), text) for text in ("step", " 1\n", "loss", " 2\n"))))
    assert pages == {"<panel>step 1\nloss 2\n", "step 1\n<panel>loss 2\n", "step 1\nloss 2\n"}
